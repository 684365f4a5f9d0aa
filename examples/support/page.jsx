import { createRoot } from "react-dom/client";
import { Conversation, chatOf } from "./chat.jsx";
import { Staff } from "./staff.jsx";

const USERS = { "customer-a": "Customer A", "customer-b": "Customer B", staff: "Staff" };
const user = new URLSearchParams(location.search).get("as") ?? "customer-a";
const headers = { "x-demo-user": user };

async function viewOf() {
  if (user === "staff") return <Staff headers={headers} />;
  // The server has the history, so the page stores nothing.
  const response = await fetch(`/v1/chat/${user}`, { headers });
  if (!response.ok) return <p role="alert">This chat cannot be opened.</p>;
  return <Conversation chat={chatOf(user, await response.json(), headers)} headers={headers} />;
}

viewOf().then((view) =>
  createRoot(document.getElementById("app")).render(
    <>
      <nav>
        <h1>Support desk</h1>
        {Object.entries(USERS).map(([id, name]) => (
          <a key={id} href={`?as=${id}`} aria-current={id === user ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
      {view}
    </>,
  ),
);

import time
from base64 import b64encode
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, Self, cast
from uuid import uuid4

import httpx
from httpx_sse import EventSource

from .transport import ServerError, Transport, given
from .types import Deletion, Delta, Event, File, Item, Result, Status

RECONNECT = 0.25
# A reading that breaks this often at one place has met a fault of the log, and not of the connection.
MAX_BREAKS = 8


class Client:
    """A function as `token` is asked before each request. 8 `retries` are about 20 seconds."""

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str] | None = None,
        *,
        retries: int = 8,
        http: httpx.Client | None = None,
    ) -> None:
        self._http = http or httpx.Client()
        self._transport = Transport(url, token, retries, self._http)

    def session(self, name: str) -> "Session":
        """A handle on a session. It is created when it is first sent a message."""
        return Session(self._transport, name)

    def sessions(
        self,
        *,
        state: Literal["idle", "waiting", "suspended"] | None = None,
        owner: str | None = None,
        search: str | None = None,
        said: str | None = None,
        failed: bool | None = None,
        stuck: bool | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> Iterator[Status]:
        """Latest first, fetched a page at a time. `since` and `until` are days in UTC, or ISO 8601 times."""
        filters = dict(
            state=state, owner=owner, search=search, said=said, failed=failed, stuck=stuck, since=since, until=until
        )
        cursor = None
        while True:
            page = self._transport.json("GET", ["sessions"], query={**filters, "cursor": cursor})
            yield from page["sessions"]
            if not (cursor := page.get("next")):
                return

    def delete_user(self, user: str) -> Deletion:
        """Deletes a user's sessions, memory and schedules. What had to stay is in `kept`."""
        return cast(Deletion, self._transport.json("DELETE", ["users", user]))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session:
    """A method that writes returns once that is on disk, and gives False if it was a duplicate."""

    def __init__(self, transport: Transport, name: str) -> None:
        self.name = name
        self._transport = transport
        self._path = ["sessions", name]

    def send(
        self,
        text: str,
        *,
        id: str | None = None,
        files: Sequence[File] = (),
        queue: bool | None = None,
        agent: str | None = None,
        owner: str | None = None,
    ) -> bool:
        """The same id is taken once. Without one, a random id makes the client's own retries safe."""
        encoded = [{**file, "data": b64encode(file["data"]).decode()} for file in files]
        body = given({"text": text, "files": encoded or None, "queue": queue, "agent": agent, "owner": owner})
        return self._post(["messages"], body, id or str(uuid4()))

    def run(
        self,
        text: str,
        *,
        id: str | None = None,
        files: Sequence[File] = (),
        queue: bool | None = None,
        agent: str | None = None,
        owner: str | None = None,
    ) -> Result:
        """Sends a message, and waits until its turn ends or the session needs something."""
        id = id or str(uuid4())
        self.send(text, id=id, files=files, queue=queue, agent=agent, owner=owner)
        return self.result(id=id)

    def result(self, *, id: str | None = None) -> Result:
        """Waits until the session stops running, or until the turn ends that took the message with this id."""
        return cast(Result, self._transport.json("GET", [*self._path, "result"], query={"key": id}, waits=True))

    def resume(self) -> Result:
        """Tries again after an error, and waits until the session stops running."""
        self._post(["resume"])
        return self.result()

    def status(self) -> Status:
        return cast(Status, self._transport.json("GET", self._path))

    def transcript(self) -> list[Item]:
        return cast(list[Item], self._transport.json("GET", [*self._path, "transcript"])["items"])

    def events(self, *, after: int = 0, follow: bool = False, deltas: bool = False) -> Generator[Event | Delta, None, None]:
        """The log, with no event missed or repeated across breaks. With `follow`, it waits for more at the end."""
        breaks = 0
        while True:
            query = {"after": after, "follow": follow, "deltas": deltas}
            response = self._transport.send("GET", [*self._path, "events"], query=query, stream=True)
            try:
                with closing(response):
                    for event in (sent.json() for sent in EventSource(response).iter_sse() if sent.data):
                        if event["type"] != "delta":
                            after, breaks = event["seq"], 0
                        yield event
                if not follow:
                    return
            except httpx.RequestError as cause:
                breaks += 1
                if not follow and breaks >= MAX_BREAKS:
                    message = f"The log of {self.name} breaks off after event {after}. The server's operator can see why."
                    raise ServerError(0, "unreachable", message) from cause
            time.sleep(RECONNECT)

    def approve(self, id: str, *, input: object = None, scope: Literal["once", "session"] | None = None) -> bool:
        """With `input`, the call runs with that in place of its own."""
        return self._post(["approvals", id], given({"decision": "approve", "input": input, "scope": scope}))

    def deny(self, id: str, *, reason: str | None = None) -> bool:
        return self._post(["approvals", id], given({"decision": "deny", "reason": reason}))

    def resolve(self, id: str, outcome: Literal["done", "retry", "failed"], *, output: object = None) -> bool:
        """Settles a call whose outcome is unknown."""
        return self._post(["resolutions", id], given({"outcome": outcome, "output": output}))

    def answer(self, id: str, value: object) -> bool:
        return self._post(["answers", id], {"value": value})

    def signal(self, name: str, value: object = None, *, id: str | None = None) -> bool:
        return self._post(["signals", name], {"value": value}, id or str(uuid4()))

    def interrupt(self) -> None:
        self._post(["interrupt"])

    def delete(self) -> Deletion:
        return cast(Deletion, self._transport.json("DELETE", self._path))

    def _post(self, rest: list[str], body: Mapping[str, Any] | None = None, key: str | None = None) -> bool:
        return not self._transport.json("POST", [*self._path, *rest], body=body, key=key).get("duplicate")

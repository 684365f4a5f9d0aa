import threading
import typing
import unittest
from collections.abc import Callable
from unittest import mock

import httpx
from served import TOKEN, Served

from perdure import Client, PerdureError, ServerError, Session, types


class AgainstTheServer(unittest.TestCase):
    server: Served
    client: Client

    @classmethod
    def setUpClass(cls) -> None:
        cls.server = Served()
        cls.addClassCleanup(cls.server.close)
        cls.client = cls.enterClassContext(Client(cls.server.url, lambda: TOKEN))

    def test_a_message_is_taken_once(self) -> None:
        session = self.client.session("grüße")
        self.assertEqual(session.run("Hi", id="one", files=[{"mediaType": "text/plain", "data": b"a"}])["text"], "Hello.")
        self.assertFalse(session.send("Hi", id="one"))
        self.assertEqual([item["kind"] for item in session.transcript()], ["message", "step", "reply"])

    def test_an_approver_changes_the_input_within_its_schema(self) -> None:
        session = self.client.session("refund")
        [wait] = session.run("Refund me.")["waiting"]
        with self.assertRaises(ServerError) as refused:
            session.approve(wait["id"], input={"amount": "lots"})
        self.assertEqual((refused.exception.status, refused.exception.code), (400, "invalid-input"))
        session.approve(wait["id"], input={"amount": 20})
        self.assertEqual(session.resume()["text"], "Paid 20.")

    def test_a_stream_and_a_run_go_on_after_a_kill(self) -> None:
        session = self.client.session("killed")
        session.run("Hi")
        stream = session.events(follow=True)
        seen = [next(stream)]
        self.server.kill()
        restart = threading.Thread(target=self.server.start)
        restart.start()
        self.assertEqual(session.run("Again")["status"], "completed")
        restart.join()
        whole = list(session.events())
        seen += [next(stream) for _ in whole[1:]]
        stream.close()
        self.assertEqual(seen, whole)

    def test_a_user_is_listed_and_deleted(self) -> None:
        self.client.session("hers").run("Hi", owner="ada/1")
        self.assertEqual([status["session"] for status in self.client.sessions(owner="ada/1")], ["hers"])
        self.assertEqual(self.client.delete_user("ada/1"), {"deleted": ["hers"], "kept": []})

    def test_the_types_have_the_keys_of_the_openapi_document(self) -> None:
        answer = httpx.get(f"{self.server.url}/v1/openapi.json", headers={"authorization": f"Bearer {TOKEN}"})
        schemas = answer.json()["components"]["schemas"]
        for name in ["Problem", "Usage", "Waiting", "Source", "Result", "Status", "Delta", "Deletion"]:
            declared = getattr(types, name)
            self.assertEqual(set(typing.get_type_hints(declared)), set(schemas[name]["properties"]), name)
            self.assertEqual(declared.__required_keys__, set(schemas[name]["required"]), name)


class Retries(unittest.TestCase):
    def attempt(self, status: int, act: Callable[[Session], object]) -> tuple[list[httpx.Request], list[float]]:
        """The requests and the pauses that come of a server that always answers with this status."""
        requests: list[httpx.Request] = []

        def answer(request: httpx.Request) -> httpx.Response:
            requests.append(request)
            return httpx.Response(status, text="<html>")

        client = Client("http://127.0.0.1", http=httpx.Client(transport=httpx.MockTransport(answer)))
        with client, mock.patch("time.sleep") as sleep, self.assertRaises(PerdureError):
            act(client.session("s"))
        return requests, [call.args[0] for call in sleep.call_args_list]

    def test_a_message_is_repeated_under_one_key(self) -> None:
        requests, pauses = self.attempt(503, lambda session: session.send("Hi"))
        self.assertEqual(pauses, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 8])
        self.assertEqual(len({request.headers["idempotency-key"] for request in requests}), 1)

    def test_a_refusal_and_a_post_with_no_key_are_not_repeated(self) -> None:
        self.assertEqual(len(self.attempt(429, lambda session: session.status())[0]), 1)
        self.assertEqual(len(self.attempt(503, lambda session: session.approve("w1"))[0]), 1)

    def test_a_long_wait_counts_as_no_try(self) -> None:
        with mock.patch("perdure.transport.time") as clock:
            clock.monotonic.side_effect = [0, 30] * 20 + [0] * 100
            self.assertEqual(len(self.attempt(504, lambda session: session.result())[0]), 28)

    def test_what_would_reach_another_route_or_header_is_not_sent(self) -> None:
        self.assertEqual(self.attempt(200, lambda session: session.approve(".."))[0], [])
        self.assertEqual(self.attempt(200, lambda session: session.send("Hi", id="a\r\nb: c"))[0], [])

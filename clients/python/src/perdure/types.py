"""The server's JSON. Each type has the name and the keys of its schema in the OpenAPI document."""

from typing import Any, Literal, NotRequired, TypedDict


class Problem(TypedDict):
    code: str
    message: str


class Usage(TypedDict):
    inputTokens: int
    cachedTokens: int
    outputTokens: int
    cost: NotRequired[float]


class Waiting(TypedDict):
    id: str
    kind: Literal["approval", "unknown-outcome", "signal", "timer", "child", "question", "task"]
    tool: NotRequired[str]
    input: NotRequired[Any]
    reason: NotRequired[str]
    preview: NotRequired[str]
    rules: NotRequired[list[str]]
    name: NotRequired[str]
    child: NotRequired[str]
    until: NotRequired[float]
    approver: NotRequired[Literal["user", "staff"]]


class Source(TypedDict):
    url: str
    title: NotRequired[str]


class Result(TypedDict):
    session: str
    status: Literal["completed", "failed", "waiting", "limit", "interrupted"]
    text: str
    waiting: list[Waiting]
    usage: Usage
    turnUsage: NotRequired[Usage]
    output: NotRequired[Any]
    sources: NotRequired[list[Source]]
    error: NotRequired[Problem]


class Status(TypedDict):
    session: str
    state: Literal["idle", "running", "waiting", "suspended"]
    waiting: list[Waiting]
    usage: Usage
    agent: str
    steps: int
    contextTokens: int
    archived: bool
    createdAt: float
    updatedAt: float
    version: NotRequired[str]
    model: NotRequired[str]
    title: NotRequired[str]
    workspace: NotRequired[str]
    owner: NotRequired[str]
    error: NotRequired[Problem]


class Event(TypedDict):
    seq: int
    time: float
    type: str
    data: dict[str, Any]
    content: NotRequired[list[dict[str, Any]]]


class Delta(TypedDict):
    """Output as it is made. The kind `reset` voids the reply so far."""

    type: Literal["delta"]
    kind: Literal["text", "reasoning", "output", "input", "child", "reset", "notice"]
    text: str
    call: NotRequired[str]
    index: NotRequired[int]
    tool: NotRequired[str]
    session: NotRequired[str]
    event: NotRequired[Event]
    until: NotRequired[float]


class Item(TypedDict):
    """One thing in a conversation. Which of the other keys it has depends on its `kind`."""

    kind: Literal["message", "step", "reply", "reasoning", "input", "call", "note", "notice"]
    id: str
    turn: NotRequired[str]
    text: NotRequired[str]
    by: NotRequired[str]
    parts: NotRequired[list[dict[str, Any]]]
    tool: NotRequired[str]
    input: NotRequired[Any]
    status: NotRequired[str]
    result: NotRequired[list[dict[str, Any]]]


class Deletion(TypedDict):
    deleted: list[str]
    kept: list[dict[str, str]]


class File(TypedDict):
    """A file for a message, such as a PDF or an image."""

    mediaType: str
    data: bytes
    name: NotRequired[str]

"""A client of `perdure serve`."""

from .client import Client, Session
from .transport import PerdureError, ServerError
from .types import Deletion, Delta, Event, File, Item, Result, Status, Waiting

__all__ = [
    "Client",
    "Deletion",
    "Delta",
    "Event",
    "File",
    "Item",
    "PerdureError",
    "Result",
    "ServerError",
    "Session",
    "Status",
    "Waiting",
]

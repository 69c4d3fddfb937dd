"""Write a policy for brokerguard: a class that is its own settings, and a method per rule.

Each round, a rule states every `Finding` that holds and every `Wish` that it has. The host owns
time: it fires, resolves, acts and undoes. A query that cannot be answered raises `Unknown`, and
the host then leaves that rule's findings and wishes as they are.

The names below and `testing` are the API. The other modules may change.
"""

from . import human
from .manifest import Manifest
from .model import (
    Action,
    ActionKind,
    Alert,
    Answer,
    Finding,
    Labels,
    Level,
    Node,
    Row,
    Severity,
    Unknown,
    Wish,
)
from .policy import Invalid, Policy, require
from .query import Query
from .round import Round
from .throttle import Outlook, Throttle
from .units import Size, hours, minutes, seconds

__all__ = [
    "Action",
    "ActionKind",
    "Alert",
    "Answer",
    "Finding",
    "Invalid",
    "Labels",
    "Level",
    "Manifest",
    "Node",
    "Outlook",
    "Policy",
    "Query",
    "Round",
    "Row",
    "Severity",
    "Size",
    "Throttle",
    "Unknown",
    "Wish",
    "hours",
    "human",
    "minutes",
    "require",
    "seconds",
]

"""Write a policy for brokerguard: a class that holds its settings, and a method per rule.

In every round, a rule reports each `Finding` that is true and each `Wish` that it has. The host,
which is the agent, fires and resolves alerts and applies and undoes actions. A query that lacks
data raises `Unknown`, and the host then leaves that rule's findings and wishes as they are.

The names below and `testing` are the API. The other modules may change.
"""

from . import human
from .events import Events
from .manifest import Manifest
from .model import (
    Action,
    ActionKind,
    Alert,
    Answer,
    Case,
    Event,
    EventKind,
    Finding,
    Gap,
    Labels,
    Level,
    Node,
    Row,
    Severity,
    TopicSetting,
    Unknown,
    Wish,
)
from .policy import Invalid, Policy, require
from .query import Query, Ratio
from .round import Round
from .throttle import Outlook, Throttle
from .units import Size, hours, minutes, seconds

__all__ = [
    "Action",
    "ActionKind",
    "Alert",
    "Answer",
    "Case",
    "Event",
    "EventKind",
    "Events",
    "Finding",
    "Gap",
    "Invalid",
    "Labels",
    "Level",
    "Manifest",
    "Node",
    "Outlook",
    "Policy",
    "Query",
    "Ratio",
    "Round",
    "Row",
    "Severity",
    "Size",
    "Throttle",
    "TopicSetting",
    "Unknown",
    "Wish",
    "hours",
    "human",
    "minutes",
    "require",
    "seconds",
]

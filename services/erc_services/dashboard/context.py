"""The parts of one dashboard, which its routes share."""

from dataclasses import dataclass

from aiohttp import web

from erc_services.dashboard.action_log import ActionLog
from erc_services.dashboard.audit_log import AuditLog
from erc_services.dashboard.call_finder import CallFinder
from erc_services.dashboard.config import DashboardConfig
from erc_services.dashboard.event_reader import EventLog, EventReader
from erc_services.dashboard.history_client import HistoryClient

HISTORY_OFF_MESSAGE = "the history is off: start the server with --history FILE"


@dataclass(frozen=True, kw_only=True)
class DashboardContext:
    """`config.try_it` is resolved to a boolean. `history` is None without `--history`."""

    config: DashboardConfig
    reader: EventReader
    event_log: EventLog | None
    history: HistoryClient | None
    finder: CallFinder
    actions: ActionLog
    audit_log: AuditLog


CONTEXT = web.AppKey("dashboard", DashboardContext)

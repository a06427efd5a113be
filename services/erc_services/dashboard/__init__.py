"""The dashboard's server side: its routes, the WebSocket feed of conversations, and Try it."""

from erc_services.dashboard.config import DashboardConfig
from erc_services.dashboard.routes import add_dashboard

__all__ = ["DashboardConfig", "add_dashboard"]

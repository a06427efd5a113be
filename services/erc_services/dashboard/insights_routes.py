"""The routes of the Insights page: its data, its report and its CSV."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from functools import partial
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from aiohttp import web
from msgspec import Meta, Struct

from erc_services.dashboard.history_client import HistoryClient
from erc_services.dashboard.history_routes import create_history_route, create_json_response, parse_query
from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.insights.analysis import PeriodAnalysis, analyze_period
from erc_services.history.insights.exports import CallTableFormat, InsightsFormat, InsightsReportFormat

_MAX_CONCURRENT_COUNT = 2  # of the `HistoryClient`'s threads, which also serve searches and calls

type _ResponseBuilder = Callable[[PeriodAnalysis], web.Response]


class _TimeZoneQuery(Struct, frozen=True):
    """`utc_offset`, in minutes, applies if this machine has no zone named `time_zone`."""

    time_zone: Annotated[str, Meta(pattern=r"\A[\w+-]{1,32}(/[\w+-]{1,32}){0,2}\Z")] | None = None
    utc_offset: Annotated[int, Meta(gt=-1_440, lt=1_440)] = 0

    def get_time_zone(self) -> tzinfo:
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            if self.time_zone:
                return ZoneInfo(self.time_zone)
        return timezone(timedelta(minutes=self.utc_offset))


def create_insights_routes() -> list[web.RouteDef]:
    """Return the routes for one dashboard."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_COUNT)

    async def handle_request(
        build_response: _ResponseBuilder, request: web.Request, client: HistoryClient, call_filter: CallFilter
    ) -> web.Response:
        time_zone = parse_query(request, _TimeZoneQuery).get_time_zone()

        def compute_response(history: History) -> web.Response:
            return build_response(analyze_period(history, call_filter, time_zone))

        async with semaphore:
            if request.transport is None:  # the user changed a filter while this request waited
                return web.Response(status=204)
            return await client.run(compute_response)

    routes: list[tuple[str, _ResponseBuilder, str]] = [
        ("insights", lambda analysis: create_json_response(analysis.insights), "insights"),
        ("insights.html", partial(_build_download, InsightsReportFormat, "insights", "html"), "export"),
        ("calls.csv", partial(_build_download, CallTableFormat, "calls", "csv"), "export"),
    ]
    return [
        create_history_route(name, partial(handle_request, build_response), audit_action=audit_action)
        for name, build_response, audit_action in routes
    ]


def _build_download(
    create_format: Callable[[], InsightsFormat], stem: str, extension: str, analysis: PeriodAnalysis
) -> web.Response:
    file_format, last_day = create_format(), analysis.insights.period.until - timedelta(seconds=1)
    return web.Response(
        text=file_format.header + file_format.render_analysis(analysis) + file_format.footer,
        content_type=f"text/{extension}",
        headers={"Content-Disposition": f'attachment; filename="{stem}-{last_day:%Y-%m-%d}.{extension}"'},
    )

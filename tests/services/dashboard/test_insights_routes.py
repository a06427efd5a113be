import pytest

from erc_services.history.audit import list_audit_entries
from tests.services.dashboard.server import run_dashboard
from tests.support.causes import build_calls
from tests.support.history import store_calls

pytestmark = pytest.mark.anyio


async def test_views_and_exports_are_audited(history):
    store_calls(history, *build_calls("parcel", 4))
    async with run_dashboard(history=history) as (client, _, _):
        insights = await (await client.get("/dashboard/insights")).json()
        for path in "insights.html", "calls.csv":
            response = await client.get(f"/dashboard/{path}")
            assert response.content_disposition.type == "attachment"
            assert insights["causes"][0]["label"] in await response.text()
    assert sorted(entry.action for entry in list_audit_entries(history)) == ["export", "export", "insights"]


async def test_time_zones_are_resolved_and_invalid_queries_are_refused(history):
    expected_results = {
        "time_zone=Asia/Tokyo": "Asia/Tokyo",
        "time_zone=Asia/Unknown&utc_offset=330": "UTC+05:30",
        "time_zone=Asia": "UTC",
        "time_zone=../x": 400,
        "utc_offset=1440": 400,
        "since=2027-01-02T00:00:00Z&until=2027-01-01T00:00:00Z": 400,
    }
    async with run_dashboard(history=history) as (client, _, _):
        for query, expected in expected_results.items():
            response = await client.get(f"/dashboard/insights?{query}")
            assert ((await response.json())["time_zone"] if response.ok else response.status) == expected

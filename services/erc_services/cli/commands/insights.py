"""`erc-stream insights`."""

import sys
from typing import Annotated

from typer import Option

from erc_services.cli.options.history import CallFilterOptions, HistoryOption, open_existing_history


def run_insights(
    *,
    history_location: HistoryOption = "",
    as_json: Annotated[bool, Option("--json", envvar="ERC_JSON", help="Print one JSON object.")] = False,
    report: Annotated[str, Option(metavar="FILE", help="Also write a printable HTML report.")] = "",
    csv: Annotated[str, Option(metavar="FILE", help="Also write a CSV file with one row a call.")] = "",
    filter_options: CallFilterOptions,
) -> None:
    """Show what upset customers, and what is new or rising. By default, in the latest week of calls."""
    from collections.abc import Callable

    import msgspec
    from dateutil.tz import tzlocal

    from erc_services.cli.output.insights_view import print_insights
    from erc_services.history.insights.analysis import analyze_period
    from erc_services.history.insights.exports import CallTableFormat, InsightsFormat, InsightsReportFormat
    from erc_services.reports.output_file import open_output_files

    create_report: Callable[[], InsightsFormat] = InsightsReportFormat
    with open_existing_history(history_location) as history:
        inputs = [history.dialect.description]  # a SQLite history's path
        with open_output_files((report, create_report), (csv, CallTableFormat), inputs) as outputs:
            analysis = analyze_period(history, filter_options.build_filter(), tzlocal())
            for output in outputs:
                output.write(output.report_format.render_analysis(analysis))
                output.finish()
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(analysis.insights) + b"\n")
    else:
        print_insights(analysis.insights)

"""Locators and report files that the browser tests share."""

from erc_services.reports.files import write_reports

VISIBLE_NAMES = "li:not([hidden]) .name"
MARKUP_PAYLOAD = (
    "</script><img src=x onerror=\"document.title='run'\"><!--<script> &amp; #?&call=/../ \u202e__proto__"
)


def find_card(page, name):
    return page.locator(".card", has=page.get_by_text(name, exact=True))


def write_report(path, *calls, input_errors=()):
    """Return the URL of a report on the `Scripted` calls."""
    with write_reports(str(path), "", []) as writer:
        for call in calls:
            for event in call.events:
                writer.add_event(event)
        for message in input_errors:
            writer.add_input_error(message)
    return path.as_uri()

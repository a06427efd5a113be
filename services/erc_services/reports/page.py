"""The report: the dashboard's wall and call view, with the calls, as one HTML file."""

from erc_services.conversations.card import make_card
from erc_services.conversations.view import ConversationView
from erc_services.page.document import HtmlDocument, render_json_script


class HtmlFormat(HtmlDocument):
    """A `ReportFormat`."""

    def __init__(self) -> None:
        super().__init__("report.js", ["style.css"])

    def render_conversation(self, view: ConversationView) -> str:
        return render_json_script("card", make_card(view)) + render_json_script("detail", view.get_detail())

    def render_input_error(self, message: str) -> str:
        return render_json_script("input-error", message)

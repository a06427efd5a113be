import io

from rich.console import Console

from erc_services.cli.output.event_view import ReadableView
from erc_stream import TextChunk


def test_escape_sequences_and_markup_in_user_text_are_not_interpreted(engine):
    unsafe_text = "\x1b]0;title\x07 [red]How dare you![/red] :smile:\r\u202e"
    output = io.StringIO()
    view = ReadableView(Console(file=output, force_terminal=True, color_system=None, width=200))
    for event in engine.process([TextChunk(conversation=unsafe_text, speaker=unsafe_text, text=unsafe_text)]):
        view.show_event(event)
    assert not set("\x1b\x07\r\u202e") & set(output.getvalue())
    assert output.getvalue().count("[red]How dare you![/red] :smile:") >= 5

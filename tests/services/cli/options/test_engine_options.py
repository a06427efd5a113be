import pytest

from erc_services.cli.options.engine import EngineOptions
from erc_services.cli.options.redaction import RedactionOptions
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules


def build_config(**options):
    return EngineOptions(redaction_options=RedactionOptions(), **options).build_config(load_rules())


@pytest.mark.parametrize(
    "content",
    [
        "Zentrix\nCafé Nero\n3M Plus\n".encode(),
        "# our products\r\n\r\n Zentrix \r\nCafé Nero\r\n3M Plus".encode("cp1252"),
        'Zentrix;"Café Nero";;\n3M Plus,\n'.encode("utf-8-sig"),
        "- Zentrix\n- Café Nero\n3. 3M Plus\n".encode("utf-16"),
    ],
)
def test_a_vocabulary_is_read_as_people_save_it(tmp_path, content):
    (path := tmp_path / "terms.txt").write_bytes(content)
    assert build_config(vocabulary=str(path)).vocabulary == ("Zentrix", "Café Nero", "3M Plus")


@pytest.mark.parametrize(
    ("value", "expected"), [("auto", None), ("DE", "de"), ("pt_BR", "pt"), ("French", "fr")]
)
def test_a_language_is_a_tag_or_a_name(value, expected):
    assert build_config(language=value).language == expected

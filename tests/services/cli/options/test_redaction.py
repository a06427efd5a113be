import pytest

from erc_services.cli.options.redaction import RedactionOptions
from erc_stream.errors import InputError
from erc_stream.text.redaction import RedactionConfig


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pattern_and_allow_files_are_read_in_common_encodings(tmp_path, encoding):
    (tmp_path / "patterns.txt").write_bytes("EMP-\\d+ \r\n\r\n".encode(encoding))
    (tmp_path / "allowed.txt").write_bytes("José Cuervo\r\nAcme\r\n".encode(encoding))
    config = RedactionOptions(
        redact_kinds="Card, birth-date",
        redact_patterns=str(tmp_path / "patterns.txt"),
        redact_allow=str(tmp_path / "allowed.txt"),
    ).build_config()
    assert config == RedactionConfig(["card", "birth_date"], [r"EMP-\d+"], ["José Cuervo", "Acme"])


def test_the_default_is_every_kind_and_no_redact_overrides_the_kinds():
    assert RedactionOptions().build_config() == RedactionConfig()
    assert RedactionOptions(redact=False, redact_kinds="card").build_config() is False


def test_the_error_for_a_missing_file_names_the_flag_and_the_path():
    with pytest.raises(InputError, match=r"--redact-allow absent\.txt: No such file"):
        RedactionOptions(redact_allow="absent.txt").build_config()

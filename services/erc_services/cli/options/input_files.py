"""Options of the commands that read recordings and transcripts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, BadParameter, Option

from erc_services.cli.options.groups import option_group
from erc_services.cli.output.input_reporter import InputReporter
from erc_stream.errors import InputError

if TYPE_CHECKING:
    from erc_stream.records.fields import Role
    from erc_stream.sources.file_set import FileSet
    from erc_stream.sources.options import DateOrder, ReadOptions

_HELP_PANEL = "Reading files"

FilesArgument = Annotated[
    list[str] | None,
    Argument(
        metavar="FILE...",
        show_default=False,
        help="Audio, video, transcripts or directories of them; - is standard input.",
    ),
]


@option_group
class InputOptions:
    roles: Annotated[
        str,
        Option(
            envvar="ERC_ROLES",
            metavar="ROLE,...",
            help="Roles of the channels, of two people in a mono recording, or of a transcript's speakers "
            "in order of appearance: customer, agent, participant or unknown.",
        ),
    ] = ""
    speaker_roles: Annotated[
        list[str] | None,
        Option(
            "--role",
            envvar="ERC_SPEAKER_ROLES",
            metavar="NAME=ROLE",
            rich_help_panel=_HELP_PANEL,
            help="The role of a speaker, or of a value in the role column. Can be repeated.",
        ),
    ] = None
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            envvar="ERC_COLUMNS",
            metavar="FIELD=NAME",
            rich_help_panel=_HELP_PANEL,
            help="The column or JSON key of text, conversation, speaker, role, start or end. "
            "Can be repeated.",
        ),
    ] = None
    manifest: Annotated[
        str,
        Option(
            envvar="ERC_MANIFEST",
            metavar="FILE.csv",
            rich_help_panel=_HELP_PANEL,
            help="Files to read, with each one's conversation, start time, roles and tags.",
        ),
    ] = ""
    date_order: Annotated[
        str,
        Option(
            envvar="ERC_DATE_ORDER",
            metavar="dmy|mdy",
            rich_help_panel=_HELP_PANEL,
            help="How to parse an ambiguous date, such as 1/7/2027.",
        ),
    ] = ""
    timezone: Annotated[
        str,
        Option(
            envvar="ERC_TIMEZONE",
            metavar="ZONE",
            rich_help_panel=_HELP_PANEL,
            help="Time zone of timestamps that have none, such as Europe/Paris. Default: the system's.",
        ),
    ] = ""
    face: Annotated[
        str,
        Option(
            envvar="ERC_FACE",
            metavar="SPEAKER",
            rich_help_panel=_HELP_PANEL,
            help="Whose face a video with several channels shows: channel-1, or a role.",
        ),
    ] = ""

    def create_file_set(
        self,
        paths: list[str] | None,
        reporter: InputReporter,
        *,
        before_media: Callable[[], None] = lambda: None,
        excluded_paths: Sequence[str] = (),
    ) -> FileSet:
        """Return the files to read with these options.

        Args:
            paths: The command's arguments. They may be empty only with `--manifest`.
            reporter: Receives each error, and the warning about recordings with no roles.
            before_media: Called when each audio or video file is opened.
            excluded_paths: Files to skip in directories, such as this run's outputs.
        """
        from erc_stream.sources.file_set import FileSet
        from erc_stream.sources.roles import parse_roles

        if not paths and not self.manifest:
            raise BadParameter("name a file or a directory, or give --manifest", param_hint="FILE...")

        def prepare_for_media() -> None:
            before_media()
            if not file_set.has_roles:
                reporter.warn_missing_roles()

        file_set: FileSet = FileSet(
            paths or [],
            parse_roles(self.roles),
            reporter.report_error,
            prepare_for_media,
            self._build_read_options(),
            manifest=self.manifest,
            excluded=excluded_paths,
        )
        return file_set

    def _build_read_options(self) -> ReadOptions:
        from erc_stream.sources.options import ReadOptions

        roles = _parse_pairs(self.speaker_roles, "--role", "Maria=agent")
        columns = _parse_pairs(self.columns, "--column", "text=Remark")
        return ReadOptions(
            speaker_roles={name: cast("Role", role.lower()) for name, role in roles},
            columns={field.lower(): name for field, name in columns},
            date_order=cast("DateOrder | None", self.date_order.lower() or None),
            timezone=self.timezone or None,
            face=self.face or None,
        )


def _parse_pairs(arguments: Sequence[str] | None, flag: str, example: str) -> list[tuple[str, str]]:
    """Split each `KEY=VALUE` in `arguments`. The error for a malformed one shows `flag` and `example`."""
    pairs = []
    for argument in arguments or ():
        key, _, value = (part.strip() for part in argument.partition("="))
        if not key or not value:
            raise InputError(f'{flag} "{argument}" must have two parts, as in {flag} {example}')
        pairs.append((key, value))
    return pairs

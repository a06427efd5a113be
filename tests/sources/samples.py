"""One chat, as different tools export it."""

import io
import json
import zipfile
from xml.sax.saxutils import escape

from erc_stream.records.events import SCHEMA_VERSION, StatusEvent

TEXTS = [
    "Thanks for contacting us, how can I help?",
    "You charged me €49 twice, and I\u2019m still waiting.",
    "That fee can\u2019t be refunded.",
    "This is ridiculous! Cancel my account.",
]
ROLES = ["agent", "customer"] * 2
NAMES = ["Maria", "Renée"] * 2
OFFSETS = [0, 60, 120, 180]
EPOCH_SECONDS = 1_801_058_405  # 2027-01-27 14:00:05 UTC
TURNS = list(enumerate(zip(NAMES, ROLES, TEXTS, strict=True)))


def format_lines(template, header=""):
    """`template` takes `minute`, `name`, `role`, `text` and `epoch`."""
    lines = [
        template.format(minute=minute, name=name, role=role, text=text, epoch=EPOCH_SECONDS + 60 * minute)
        for minute, (name, role, text) in TURNS
    ]
    return "".join(f"{line}\n" for line in [header, *lines] if line)


def build_workbook(*sheets):
    """Return an .xlsx file. Each sheet is a list of rows; a float is stored as a date and time."""
    namespace = "http://schemas.openxmlformats.org"
    main = f'xmlns="{namespace}/spreadsheetml/2006/main"'
    relationships = f"{namespace}/officeDocument/2006/relationships"
    numbers = range(1, len(sheets) + 1)

    def format_cell(reference, value):
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{reference}" s="{int(isinstance(value, float))}"><v>{value}</v></c>'

    def format_row(number, cells):
        content = "".join(format_cell(f"{chr(65 + i)}{number}", value) for i, value in enumerate(cells))
        return f'<row r="{number}">{content}</row>'

    members = {
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{relationships}"><sheets>'
        + "".join(f'<sheet name="Sheet{n}" sheetId="{n}" r:id="r{n}"/>' for n in numbers)
        + "</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{namespace}/package/2006/relationships">'
        + "".join(
            f'<Relationship Id="r{n}" Type="{relationships}/worksheet" Target="worksheets/sheet{n}.xml"/>'
            for n in numbers
        )
        + "</Relationships>",
        "_rels/.rels": f'<Relationships xmlns="{namespace}/package/2006/relationships"><Relationship Id="r" '
        f'Type="{relationships}/officeDocument" Target="xl/workbook.xml"/></Relationships>',
        "xl/styles.xml": f'<styleSheet {main}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
        "</styleSheet>",
    }
    for number, rows in enumerate(sheets, 1):
        content = "".join(format_row(*item) for item in enumerate(rows, 1))
        members[f"xl/worksheets/sheet{number}.xml"] = (
            f"<worksheet {main}><sheetData>{content}</sheetData></worksheet>"
        )
    return build_archive(members)


def build_archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_events():
    return [
        StatusEvent(
            schema=SCHEMA_VERSION, id=f"a:5:{seq}", conversation="a", epoch=5, seq=seq, code=code, message=""
        )
        for seq, code in enumerate(["paused", "resumed"], 1)
    ]


def _build_exports():
    table = format_lines(
        '7,1/27/2027 14:0{minute}:05,{name},{role},"{text}"', "Chat ID,Timestamp,Author,Role,Message"
    )
    stamps = [f"2027-01-27T14:0{minute}:05Z" for minute in range(4)]
    serial_dates = [46_414 + (50_405 + offset) / 86_400 for offset in OFFSETS]
    messages = [
        {"author": {"name": name, "type": role}, "body": f"<p>{text}</p>", "created_at": stamps[i]}
        for i, (name, role, text) in TURNS
    ]
    parts = [
        message
        | {"part_type": "comment", "created_at": EPOCH_SECONDS + 60 * i}
        | {"author": {"name": NAMES[i], "type": ["admin", "user"][i % 2]}}
        for i, message in enumerate(messages)
    ]
    note = parts[0] | {"part_type": "note", "body": "An internal note"}
    history = [
        {
            "type": "chat.msg",
            "name": name,
            "nick": ["agent:1", "visitor:2"][i % 2],
            "msg": text,
            "timestamp": stamps[i],
        }
        for i, (name, _, text) in TURNS
    ]
    comments = [
        {"author_id": i % 2, "plain_body": text, "public": True, "created_at": stamps[i]}
        for i, text in enumerate(TEXTS)
    ]
    exports = {
        "utf8.csv": table.replace("customer", "Visitor").encode("utf-8-sig"),
        "windows.csv": table.replace("customer", "End user").replace("\n", "\r\n").encode("cp1252"),
        "unicode.txt": format_lines(
            "{epoch}000\t{name}\t{role}\t{text}", "sent_at\tSender\tSender type\tBody"
        ).encode("utf-16"),
        "titled.csv": "Transcript\n\n"
        + format_lines("27.01.2027;2:0{minute}:05 PM;{name};{role};{text}", "Date;Time;From;Type;Content"),
        "newest-first.csv": "\n".join([table.split("\n")[0], *table.split("\n")[:0:-1]]),
        "reopened.csv": table.encode().decode("cp1252"),
        "serial.csv": "time,name,role,text\n"
        + "".join(f'{serial_dates[i]:.7f},{name},{role},"{text}"\n' for i, (name, role, text) in TURNS),
        "book.xlsx": build_workbook(
            [["Notes"]],
            [["Chats"], [], ["Chat ID", "Time", "Author", "Role", "Message"]]
            + [[7, serial_dates[i], *turn] for i, turn in TURNS],
        ),
        "bracketed.txt": format_lines("[2027-01-27 14:0{minute}:05] {name} ({role}): {text}", "Chat ID: 7"),
        "suffixed.txt": format_lines("{role} (Jan 27, 2027 2:0{minute}:05 PM): {text}"),
        "phone.txt": format_lines("27/01/27, 14:0{minute}:05 - {role}: {text}"),
        "array.json": json.dumps(messages, indent=2),
        "wrapped.json": json.dumps({"data": {"conversations": [{"id": 7, "messages": messages}]}}),
        "lines.jsonl": "".join(json.dumps(message) + "\n" for message in messages).encode("utf-16"),
        "intercom.json": json.dumps(
            {"type": "conversation", "id": "7", "created_at": EPOCH_SECONDS}
            | {"source": {key: parts[0][key] for key in ("author", "body")}}
            | {"conversation_parts": {"conversation_parts": [note, *parts[1:]], "total_count": 4}},
            indent=2,
        ),
        "zendesk-chat.json": json.dumps(
            {"chats": [{"id": "7", "history": [{"type": "chat.memberjoin"}, *history]}]}
        ),
        "zendesk-ticket.json": json.dumps(
            {"comments": [*comments, comments[0] | {"public": False}]}
            | {
                "users": [
                    {"id": 0, "name": "Maria", "role": "admin"},
                    {"id": 1, "name": "Renée", "role": "end-user"},
                ]
            }
        ),
    }
    return {name: data if isinstance(data, bytes) else data.encode() for name, data in exports.items()}


EXPORTS = _build_exports()
"""Files that all give `TEXTS`, `ROLES`, `OFFSETS` and `EPOCH_SECONDS`."""

WHISPER = json.dumps(
    {
        "text": " ".join(TEXTS),
        "segments": [{"start": 5 * i, "end": 5 * i + 4, "text": t} for i, t in enumerate(TEXTS)],
    }
)
ROLL_UP_CAPTIONS = (
    "WEBVTT\n\n00:00.000 --> 00:02.990\n \nyou<00:00:00.400><c> billed</c> me\n\n"
    "00:02.990 --> 00:03.000\nyou billed me\n \n\n00:03.000 --> 00:05.990\nyou billed me\nno no\n\n"
    "00:05.990 --> 00:08.000\nno no\nI want a refund\n"
)

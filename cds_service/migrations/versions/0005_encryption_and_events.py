"""A key ring, sealed chain ends, events, and no clinical column in the clear.

What those columns held moves into bodies of format 1, which `chartside db encrypt` then encrypts.
"""

import zlib

import msgspec
from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, Integer, LargeBinary, String, Text, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("record_keys", Column("ring", LargeBinary))
    op.add_column("chains", Column("key_number", Integer, nullable=False, server_default="1"))
    op.add_column("chains", Column("seal", String(64), nullable=False, server_default=""))
    op.create_table(
        "events",
        Column("id", String(36), nullable=False),
        Column("tenant", String(64), primary_key=True),
        Column("sequence", BigInteger, primary_key=True, autoincrement=False),
        Column("patient_key", String(64), nullable=False),
        Column("kind", String(16), nullable=False),
        Column("sealed_at", DateTime(timezone=True), nullable=False),
        Column("detail", Text, nullable=False),
        Column("key_number", Integer, nullable=False),
        Column("content_digest", String(64), nullable=False),
        Column("chain_digest", String(64), nullable=False),
    )
    op.create_index("events_by_kind", "events", ["tenant", "kind", "patient_key"])
    op.create_table(
        "patient_links",
        *(Column(name, String(64), primary_key=True) for name in ("tenant", "patient_key", "other_key")),
    )
    op.create_index("patient_links_by_other", "patient_links", ["tenant", "other_key"])

    op.add_column("run_contents", Column("at", DateTime(timezone=True)))
    op.execute("UPDATE run_contents SET at = (SELECT sealed_at FROM run_headers WHERE id = run_id)")
    op.create_index("run_contents_by_time", "run_contents", ["tenant", "at"])
    op.create_index("views_by_time", "views", ["tenant", "at"])
    op.create_index("jobs_by_time", "jobs", ["tenant", "asked_at"])

    op.add_column("feedback", Column("sequence", BigInteger, nullable=False, server_default="0"))
    op.create_index("feedback_by_patient", "feedback", ["tenant", "patient_key"])
    op.drop_column("feedback", "outcome")
    _move_cards_into_bodies()
    _move_errors_into_bodies()
    if op.get_bind().dialect.name == "postgresql":
        for table in ("snapshots", "run_contents", "jobs"):  # it would try to compress them again
            op.execute(f"ALTER TABLE {table} ALTER COLUMN body SET STORAGE EXTERNAL")


def _move_cards_into_bodies() -> None:
    op.add_column("cards", Column("told", String(36), nullable=False, server_default=""))
    op.add_column("cards", Column("format", Integer, nullable=False, server_default="1"))
    op.add_column("cards", Column("body", LargeBinary))
    moved = ("finding_id", "occurrence", "severity", "grade")
    page = text(f"SELECT uuid, {', '.join(moved)} FROM cards WHERE uuid > :after ORDER BY uuid LIMIT 1000")
    connection, after = op.get_bind(), ""
    while rows := connection.execute(page, {"after": after}).all():
        bodies = [{"uuid": uuid, "body": zlib.compress(msgspec.msgpack.encode(told))} for uuid, *told in rows]
        connection.execute(text("UPDATE cards SET told = uuid, body = :body WHERE uuid = :uuid"), bodies)
        after = rows[-1].uuid
    for name in moved:
        op.drop_column("cards", name)


def _move_errors_into_bodies() -> None:
    op.add_column("jobs", Column("error_format", Integer))
    op.add_column("jobs", Column("error_body", LargeBinary))
    connection = op.get_bind()
    move = text("UPDATE jobs SET error_format = 1, error_body = :body WHERE id = :id")
    for id, error in connection.execute(text("SELECT id, error FROM jobs WHERE error IS NOT NULL")).all():
        connection.execute(move, {"id": id, "body": zlib.compress(error.encode())})
    op.drop_column("jobs", "error")

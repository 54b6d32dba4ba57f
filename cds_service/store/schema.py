"""The tables. A change here needs a migration in cds_service/migrations/versions."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    true,
)


class Instant(TypeDecorator[datetime]):
    """A time in UTC. SQLite would lose the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = MetaData()

# One row. `ring` holds the working keys, encrypted under the record key, which is never in the database.
record_keys = Table(
    "record_keys",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("fingerprint", String(64), nullable=False),
    Column("ring", LargeBinary),
)

# The end of each tenant's chain. Its row is the lock that puts the tenant's entries in order.
chains = Table(
    "chains",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    Column("digest", String(64), nullable=False),
    Column("key_number", Integer, nullable=False, server_default="1"),
    Column("seal", String(64), nullable=False, server_default=""),
)

# Headers and events are the entries of the chain, and share its sequence. They never change.
run_headers = Table(
    "run_headers",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("pipeline", String(64), nullable=False),
    Column("sealed_at", Instant, nullable=False),
    Column("versions", Text, nullable=False),
    Column("key_number", Integer, nullable=False),
    Column("content_digest", String(64), nullable=False),
    Column("chain_digest", String(64), nullable=False),
    UniqueConstraint("tenant", "sequence", name="run_headers_in_sequence"),
    Index("run_headers_by_patient", "tenant", "patient_key"),
)

events = Table(
    "events",
    metadata,
    Column("id", String(36), nullable=False),
    Column("tenant", String(64), primary_key=True),
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("patient_key", String(64), nullable=False),
    Column("kind", String(16), nullable=False),
    Column("sealed_at", Instant, nullable=False),
    Column("detail", Text, nullable=False),
    Column("key_number", Integer, nullable=False),
    Column("content_digest", String(64), nullable=False),
    Column("chain_digest", String(64), nullable=False),
    Index("events_by_kind", "tenant", "kind", "patient_key"),
)

# Everything below that is about a patient carries the tenant and the patient key. Its body is encrypted
# as sealing.py says, and it is erased and expires as removal.py says.
snapshots = Table(
    "snapshots",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("patient_key", String(64), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

run_contents = Table(
    "run_contents",
    metadata,
    Column("run_id", String(36), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("snapshot_digest", String(64), nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("at", Instant),
    Index("run_contents_by_patient", "tenant", "patient_key"),
    Index("run_contents_by_time", "tenant", "at"),
)

# A stored chart of `patient_key` named `other_key` as the same person.
patient_links = Table(
    "patient_links",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("patient_key", String(64), primary_key=True),
    Column("other_key", String(64), primary_key=True),
    Index("patient_links_by_other", "tenant", "other_key"),
)

cards = Table(
    "cards",
    metadata,
    Column("uuid", String(36), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("user_key", String(64)),
    Column("run_id", String(36), ForeignKey("run_contents.run_id", ondelete="CASCADE"), nullable=False),
    # A keyed digest, the same for cards that told one user the same about one patient.
    Column("told", String(36), nullable=False, server_default=""),
    Column("format", Integer, nullable=False, server_default="1"),
    Column("body", LargeBinary),
    # False for a finding that had no card, and has a row only to hold feedback given in the app.
    Column("shown", Boolean, nullable=False, server_default=true()),
    Index("cards_by_patient_and_user", "tenant", "patient_key", "user_key"),
    Index("cards_by_run", "run_id"),
)

feedback = Table(
    "feedback",
    metadata,
    Column("card_uuid", String(36), ForeignKey("cards.uuid", ondelete="CASCADE"), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("received_at", Instant, nullable=False),
    # Of its event, to order what came in one instant. 0 in rows of format 1.
    Column("sequence", BigInteger, nullable=False, server_default="0"),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("feedback_by_patient", "tenant", "patient_key"),
)

# `body` is the job's input. It is cleared when the job ends: the run's own snapshot then holds the chart.
jobs = Table(
    "jobs",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("pipeline", String(64), nullable=False),
    Column("queue", String(16), nullable=False),
    Column("key", String(64), nullable=False),
    Column("state", String(16), nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", String(36)),
    Column("asked_at", Instant, nullable=False),
    Column("due_at", Instant, nullable=False),
    Column("rung_at", Instant),
    Column("run_id", String(36)),
    Column("error_format", Integer),
    Column("error_body", LargeBinary),
    Column("format", Integer),
    Column("body", LargeBinary),
    UniqueConstraint("key", name="jobs_once"),
    Index("jobs_by_patient", "tenant", "patient_key", "pipeline"),
    Index("jobs_by_state", "state", "queue", "due_at"),
    Index("jobs_by_time", "tenant", "asked_at"),
)

# The steps of a job under way, so that the app can show its progress.
job_steps = Table(
    "job_steps",
    metadata,
    Column("job_id", String(36), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# SMART launches. Only a launch's browser can open its `body`. The row is deleted soon after it expires.
launches = Table(
    "launches",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("expires_at", Instant, nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("launches_by_expiry", "expires_at"),
)

# Who looked at which record in the app, or was refused it.
views = Table(
    "views",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("patient_key", String(64), nullable=False),
    Column("run_id", String(36)),
    Column("at", Instant, nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("views_by_patient", "tenant", "patient_key"),
    Index("views_by_time", "tenant", "at"),
)

# What became of patients, as the site reported it later.
outcomes = Table(
    "outcomes",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("patient_key", String(64), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("received_at", Instant, nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# A tenant's own calibrations. None is ever changed or deleted: old runs replay with theirs.
calibrations = Table(
    "calibrations",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("model", String(64), primary_key=True),
    Column("version", String(64), primary_key=True),
    Column("created_at", Instant, nullable=False),
    Column("format", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# Each activation and roll-back. The highest number is in force; no version means the shipped one.
calibration_uses = Table(
    "calibration_uses",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("model", String(64), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("version", String(64)),
    Column("at", Instant, nullable=False),
)

used_tokens = Table(
    "used_tokens",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("expires_at", Instant, nullable=False),
    Index("used_tokens_by_expiry", "expires_at"),
)

# Language-model tokens, used or reserved, by UTC day.
token_use = Table(
    "token_use",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("day", Date, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
)

# One row to a tenant and cause, so that strangers cannot make it grow.
refusals = Table(
    "refusals",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("cause", String(32), primary_key=True),
    Column("last_at", Instant, nullable=False),
    Column("detail", Text, nullable=False),
)

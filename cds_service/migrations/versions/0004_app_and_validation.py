"""The SMART app's launches, views and progress, and a site's outcomes and calibrations."""

from alembic import op
from sqlalchemy import Boolean, Column, DateTime, Integer, LargeBinary, String, true

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("cards", Column("shown", Boolean, nullable=False, server_default=true()))
    op.create_table(
        "job_steps",
        Column("job_id", String(36), primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("tenant", String(64), nullable=False),
        Column("patient_key", String(64), nullable=False),
        Column("format", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "launches",
        Column("digest", String(64), primary_key=True),
        Column("tenant", String(64), nullable=False),
        Column("patient_key", String(64), nullable=False),
        Column("expires_at", DateTime(timezone=True), nullable=False),
        Column("format", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("launches_by_expiry", "launches", ["expires_at"])
    op.create_table(
        "views",
        Column("id", String(36), primary_key=True),
        Column("tenant", String(64), nullable=False),
        Column("patient_key", String(64), nullable=False),
        Column("run_id", String(36)),
        Column("at", DateTime(timezone=True), nullable=False),
        Column("format", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("views_by_patient", "views", ["tenant", "patient_key"])
    op.create_table(
        "outcomes",
        Column("tenant", String(64), primary_key=True),
        Column("patient_key", String(64), primary_key=True),
        Column("digest", String(64), primary_key=True),
        Column("received_at", DateTime(timezone=True), nullable=False),
        Column("format", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "calibrations",
        Column("tenant", String(64), primary_key=True),
        Column("model", String(64), primary_key=True),
        Column("version", String(64), primary_key=True),
        Column("created_at", DateTime(timezone=True), nullable=False),
        Column("format", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "calibration_uses",
        Column("tenant", String(64), primary_key=True),
        Column("model", String(64), primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("version", String(64)),
        Column("at", DateTime(timezone=True), nullable=False),
    )

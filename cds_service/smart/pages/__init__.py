"""The pages under /app/<launch>. Each module has a blueprint, and reads through the current Visit."""

from cds_service.smart.pages import ask, differential, findings, message, overview, templating, trajectory

PAGES = tuple(
    page.routes for page in (templating, overview, findings, trajectory, ask, differential, message)
)

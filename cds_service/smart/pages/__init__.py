"""The pages under /app/<launch>. Each module has a blueprint, and reads through the current Visit."""

from cds_service.smart.pages import ask, differential, findings, message, overview, trajectory

PAGES = tuple(page.routes for page in (overview, findings, trajectory, ask, differential, message))

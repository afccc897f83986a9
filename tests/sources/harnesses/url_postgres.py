"""PostgreSQL through a SQLAlchemy URL."""

from dataclasses import replace

from tests.sources.harnesses import postgres


def by_url(harness, driver):
    given = harness.connection
    url = "{driver}://{user}@{host}:{port}/{database}".format(driver=driver, **given)
    connection = {"type": "sqlalchemy", "url": url, "password": given["password"]}
    return replace(harness, connection=connection, shares_snapshot=False)


def harness(request, tmp_path):
    return by_url(postgres.harness(request, tmp_path), "postgresql+psycopg")

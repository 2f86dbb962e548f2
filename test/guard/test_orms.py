"""Django and SQLAlchemy on a table that bf_unique guards, directly and through PgBouncer."""

from concurrent.futures import ThreadPoolExecutor

import django
import pytest
import sqlalchemy
from django.conf import settings
from django.db import IntegrityError, connection, migrations, models, transaction
from django.db.migrations.state import ProjectState
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql

from examples import RECIPES, blocks
from pooler import PgBouncer

pytestmark = pytest.mark.once

TABLE, FORWARD, BACKWARD = blocks(RECIPES["ORMs and migrations"])
SKIPPING = "SELECT bf_unique('accounts', 'lower(email)', capacity => 1000)"
CLIENTS = 4
EMAILS = [f"{n:03}@example.org" for n in range(60)]

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},
                   DEFAULT_AUTO_FIELD="django.db.models.AutoField")
django.setup()


class DjangoAccount(models.Model):
    email = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "accounts"


class AlchemyAccount(orm.declarative_base()):
    __tablename__ = "accounts"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
    email = sqlalchemy.Column(sqlalchemy.Text)


@pytest.fixture(params=["direct", "pgbouncer"])
def address(request, postgres, db):
    """The host and port at which the table is to be had."""
    db.run(TABLE)
    if request.param == "direct":
        yield postgres.host, postgres.port
    else:
        with PgBouncer(postgres, backends=2) as pool:
            yield str(pool.directory), pool.port


@pytest.fixture
def accounts(db, address):
    settings.DATABASES["default"].update(HOST=address[0], PORT=address[1], NAME=db.database,
                                         USER="postgres")
    yield DjangoAccount.objects
    connection.close()


@pytest.fixture
def engine(db, address):
    created = sqlalchemy.create_engine(f"postgresql://postgres@/{db.database}", future=True,
                                       connect_args={"host": address[0], "port": address[1]})
    yield created
    created.dispose()


def stored(db):
    return db.column("SELECT email FROM accounts ORDER BY lower(email)")


def race(client):
    """Run a function in several threads at once, and join the lists that it returns."""
    def run(_):
        try:
            return client()
        finally:
            connection.close()

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(run, range(CLIENTS)), [])


def test_django_migrates_and_gets_integrity_errors(db, accounts):
    migration = migrations.Migration("0002_guard", "shop")
    migration.operations = [migrations.RunSQL(FORWARD, BACKWARD)]
    accounts.create(email="ann")
    for _ in range(2):
        with connection.schema_editor() as editor:
            migration.apply(ProjectState(), editor)

    with transaction.atomic():
        bob = accounts.create(email="bob")
        with pytest.raises(IntegrityError, match=r"=\(ann\) already exists"), transaction.atomic():
            accounts.bulk_create([DjangoAccount(email="cy"), DjangoAccount(email="Ann")])
        accounts.create(email="cy")
    bob.email = "ANN"
    with pytest.raises(IntegrityError):
        bob.save()
    accounts.filter(email="ann").delete()
    bob.save()
    assert stored(db) == ["ANN", "cy"]

    with connection.schema_editor() as editor:
        migration.unapply(ProjectState(), editor)
    accounts.create(email="cy")
    assert stored(db) == ["ANN", "cy", "cy"]


@pytest.mark.parametrize("exact", [False, True])
def test_djangos_get_or_create_has_one_winner(db, accounts, exact):
    db.run("CREATE INDEX ON accounts (email)")
    db.run("SELECT bf_unique('accounts', 'email', %s, 'error', capacity => 1000)", exact)
    results = race(lambda: [accounts.get_or_create(email=email) for email in EMAILS])
    assert sorted(account.email for account, created in results if created) == stored(db) == EMAILS
    assert len({account.id for account, _ in results}) == len(EMAILS)


def test_django_ignores_conflicts(db, accounts):
    db.run(SKIPPING)
    race(lambda: accounts.bulk_create([DjangoAccount(email=email) for email in EMAILS * 2],
                                      batch_size=25, ignore_conflicts=True))
    assert stored(db) == EMAILS

    # This row is stopped by the primary key, and so must not use up its address.
    taken = accounts.first().id
    accounts.bulk_create([DjangoAccount(id=taken, email="late")], ignore_conflicts=True)
    assert stored(db) == EMAILS
    accounts.bulk_create([DjangoAccount(email="late")], ignore_conflicts=True)
    assert stored(db) == [*EMAILS, "late"]


def test_sqlalchemy_gets_integrity_errors(db, engine):
    def add_each():
        added = []
        for email in EMAILS:
            try:
                with orm.Session(engine) as session, session.begin():
                    session.add(AlchemyAccount(email=email))
                added.append(email)
            except sqlalchemy.exc.IntegrityError as error:
                assert error.orig.diag.constraint_name == "accounts_seen"
        return added

    with engine.begin() as migration:
        migration.execute(sqlalchemy.text(FORWARD))
    assert sorted(race(add_each)) == stored(db) == EMAILS

    with orm.Session(engine) as session, session.begin():
        with pytest.raises(sqlalchemy.exc.IntegrityError), session.begin_nested():
            session.add_all([AlchemyAccount(email="new"), AlchemyAccount(email=EMAILS[0].upper())])
        session.add(AlchemyAccount(email="new"))
    assert stored(db) == [*EMAILS, "new"]


def test_sqlalchemy_ignores_conflicts(db, engine):
    def insert_all():
        with engine.begin() as client:
            return client.scalars(ignoring.values([{"email": email} for email in EMAILS * 2])
                                  .returning(AlchemyAccount.email)).all()

    ignoring = postgresql.insert(AlchemyAccount).on_conflict_do_nothing()
    db.run(SKIPPING)
    assert sorted(race(insert_all)) == stored(db) == EMAILS
    with engine.begin() as client:
        assert client.execute(ignoring.values(email=EMAILS[0])).inserted_primary_key is None
        client.execute(ignoring, [{"email": email} for email in (EMAILS[1], "new", "NEW")])
    assert stored(db) == [*EMAILS, "new"]


def test_one_model_can_both_raise_and_ignore_conflicts(db, accounts):
    db.run(FORWARD)
    accounts.bulk_create([DjangoAccount(email=email) for email in "aA"], ignore_conflicts=True)
    with pytest.raises(IntegrityError):
        accounts.create(email="A")
    assert stored(db) == ["a"]

-- A service would have migrations. This runs at each start, and does nothing after the first.
DO $$ BEGIN
PERFORM pg_advisory_xact_lock(hashtext('projects'));
IF to_regclass('project_events') IS NOT NULL THEN RETURN; END IF;

-- Queries are followed by row on the columns that have an index or a foreign key.
CREATE TABLE tenants (
    id int8 PRIMARY KEY,
    name text NOT NULL
);
CREATE TABLE members (
    id int8 PRIMARY KEY,
    tenant int8 NOT NULL REFERENCES tenants ON DELETE CASCADE,
    login text NOT NULL,
    UNIQUE (login, tenant)
);
CREATE TABLE permissions (
    member int8 REFERENCES members ON DELETE CASCADE,
    action text CHECK (action IN ('read', 'write')),
    PRIMARY KEY (member, action)
);
CREATE TABLE projects (
    id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant int8 NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name text NOT NULL
);
CREATE INDEX ON projects (tenant, id);
CREATE TABLE project_events (
    id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant int8 NOT NULL REFERENCES tenants ON DELETE CASCADE,
    description text NOT NULL
);
CREATE INDEX ON project_events (tenant, id);

INSERT INTO tenants VALUES (1, 'Acme'), (2, 'Globex');
INSERT INTO members VALUES (1, 1, 'ann'), (2, 1, 'bo'), (3, 2, 'cy');
INSERT INTO permissions VALUES (1, 'read'), (1, 'write'), (2, 'read'), (3, 'read'), (3, 'write');
INSERT INTO projects (tenant, name)
VALUES (1, 'Anvil'), (1, 'Rocket'), (1, 'Magnet'), (1, 'Catapult'), (2, 'Hammock');
END $$;

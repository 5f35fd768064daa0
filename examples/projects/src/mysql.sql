-- A service would have migrations. This runs at the first start.

-- Queries are followed by row on the columns that have an index.
CREATE TABLE tenants (
    id bigint PRIMARY KEY,
    name varchar(100) NOT NULL
) CHARSET utf8mb4;
CREATE TABLE members (
    id bigint PRIMARY KEY,
    tenant bigint NOT NULL,
    -- The default collation would let `Ann` and `änn` in as `ann`.
    login varchar(100) COLLATE utf8mb4_bin NOT NULL,
    UNIQUE (login, tenant),
    FOREIGN KEY (tenant) REFERENCES tenants (id) ON DELETE CASCADE
) CHARSET utf8mb4;
CREATE TABLE permissions (
    member bigint,
    action varchar(10) CHECK (action IN ('read', 'write')),
    PRIMARY KEY (member, action),
    FOREIGN KEY (member) REFERENCES members (id) ON DELETE CASCADE
) CHARSET utf8mb4;
CREATE TABLE projects (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    tenant bigint NOT NULL,
    name varchar(100) NOT NULL,
    FOREIGN KEY (tenant) REFERENCES tenants (id) ON DELETE CASCADE
) CHARSET utf8mb4;
CREATE TABLE project_events (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    tenant bigint NOT NULL,
    description text NOT NULL,
    FOREIGN KEY (tenant) REFERENCES tenants (id) ON DELETE CASCADE
) CHARSET utf8mb4;

INSERT INTO tenants VALUES (1, 'Acme'), (2, 'Globex');
INSERT INTO members VALUES (1, 1, 'ann'), (2, 1, 'bo'), (3, 2, 'cy');
INSERT INTO permissions VALUES (1, 'read'), (1, 'write'), (2, 'read'), (3, 'read'), (3, 'write');
INSERT INTO projects (tenant, name)
VALUES (1, 'Anvil'), (1, 'Rocket'), (1, 'Magnet'), (1, 'Catapult'), (2, 'Hammock');

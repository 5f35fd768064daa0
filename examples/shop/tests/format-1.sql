-- A database as format 1 wrote it, without its triggers. Never edit this: add a file for a new format.
PRAGMA user_version = 1;
CREATE TABLE shop_types (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE shops (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL,
    type_id INTEGER NOT NULL REFERENCES shop_types, brand_id INTEGER NOT NULL,
    region_id INTEGER NOT NULL, open INTEGER NOT NULL, coupons INTEGER NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, cache TEXT, key TEXT NOT NULL);
CREATE TABLE audit (id INTEGER PRIMARY KEY, at INTEGER NOT NULL DEFAULT (unixepoch()),
    shop_id INTEGER NOT NULL, reason TEXT NOT NULL);
INSERT INTO shop_types VALUES (3, 'Bakery');
INSERT INTO shops VALUES (7, 'Kept', 3, 4, 5, 0, 6);
INSERT INTO outbox VALUES (1, 'shop', '7'), (2, NULL, 'region:5');
INSERT INTO audit VALUES (1, 1798000000, 7, 'Why');

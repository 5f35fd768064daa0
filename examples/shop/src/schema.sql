-- Version 1 of the database. A later version migrates from it.
PRAGMA user_version = 1;

CREATE TABLE shop_types (id INTEGER PRIMARY KEY, name TEXT NOT NULL);

CREATE TABLE shops (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    name      TEXT    NOT NULL,
    type_id   INTEGER NOT NULL REFERENCES shop_types,
    brand_id  INTEGER NOT NULL,
    region_id INTEGER NOT NULL,
    open      INTEGER NOT NULL,
    coupons   INTEGER NOT NULL
);
CREATE INDEX shops_by_region ON shops (region_id);
CREATE INDEX shops_by_brand ON shops (brand_id);

-- Invalidations that the cache has yet to confirm. Without a cache, the key is a tag.
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, cache TEXT, key TEXT NOT NULL);

CREATE TABLE audit (
    id      INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL DEFAULT (unixepoch()),
    shop_id INTEGER NOT NULL,
    reason  TEXT    NOT NULL
);
CREATE INDEX audit_by_shop ON audit (shop_id, at);

INSERT INTO shop_types (name) VALUES
    ('Tea House'), ('Noodle Bar'), ('Bakery'), ('Grocer'), ('Florist'),
    ('Pharmacy'), ('Bookshop'), ('Barber'), ('Laundry'), ('Hardware Store');

WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 25000)
INSERT INTO shops (id, name, type_id, brand_id, region_id, open, coupons)
SELECT n, name || ' ' || n, shop_types.id, 1 + (n - 1) / 25, 1 + (n - 1) % 250, n % 7 != 0, 100
FROM numbers JOIN shop_types ON shop_types.id = 1 + (n - 1) % 10;

-- Triggers run in the write's own transaction, and see the row on both sides of it.
CREATE TRIGGER shop_added AFTER INSERT ON shops BEGIN
    INSERT INTO outbox (cache, key) VALUES
        ('shop', NEW.id), ('open', NEW.id), ('coupons', NEW.id), ('area', NEW.id),
        (NULL, 'region:' || NEW.region_id), (NULL, 'brand:' || NEW.brand_id);
END;

CREATE TRIGGER shop_removed AFTER DELETE ON shops BEGIN
    INSERT INTO outbox (cache, key) VALUES
        ('shop', OLD.id), ('open', OLD.id), ('coupons', OLD.id), ('area', OLD.id),
        (NULL, 'region:' || OLD.region_id), (NULL, 'brand:' || OLD.brand_id);
END;

CREATE TRIGGER shop_edited AFTER UPDATE OF name, type_id, brand_id, region_id ON shops BEGIN
    INSERT INTO outbox (cache, key) VALUES ('shop', NEW.id), ('area', NEW.id)
        UNION VALUES (NULL, 'region:' || OLD.region_id), (NULL, 'brand:' || OLD.brand_id)
        UNION VALUES (NULL, 'region:' || NEW.region_id), (NULL, 'brand:' || NEW.brand_id);
END;

CREATE TRIGGER shop_opened AFTER UPDATE OF open ON shops WHEN OLD.open != NEW.open BEGIN
    INSERT INTO outbox (cache, key) VALUES ('open', NEW.id);
END;

CREATE TRIGGER coupons_changed AFTER UPDATE OF coupons ON shops WHEN OLD.coupons != NEW.coupons BEGIN
    INSERT INTO outbox (cache, key) VALUES ('coupons', NEW.id);
END;

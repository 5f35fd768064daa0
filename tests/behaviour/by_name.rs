//! An invalidation by name removes the entry, or returns an error.
#![allow(dead_code, reason = "a consumer of events calls none of the functions")]

use seawall::{Cache, Error, cache, cached};
use serde::Serialize;
use serde_json::json;

use crate::support::{Db, secs};
use crate::world::World;

suite! { everywhere:
    every_spelling_of_a_key_is_removed,
    a_key_of_another_shape_is_an_error,
    a_part_of_another_form_is_an_error,
}

#[derive(Clone, Copy, Hash, Serialize)]
enum Country {
    De,
}

#[derive(Clone, Copy, Hash, Serialize)]
struct Id(u64);

#[derive(Clone, Copy, Hash, Serialize)]
struct Area {
    x: u8,
}

#[derive(Clone, Copy, Hash, Serialize)]
enum Owner {
    Nobody,
    User(u64),
}

type Place = (String, u64);

#[cached(name = "city", ttl = "1h", handle = cities)]
async fn city(_country: Country, _code: &str) {}

#[cached(name = "street", ttl = "1h", handle = streets)]
async fn street(_name: Option<&str>, _number: u32, _is_open: bool, _code: String) {}

#[cached(name = "user", ttl = "1h", handle = users)]
async fn user(_id: Id) {}

#[cached(name = "order", ttl = "1h", handle = orders)]
async fn order(_id: i64) {}

#[cached(name = "list", ttl = "1h", handle = lists)]
async fn list(_country: Country, _codes: &[String]) {}

#[cached(name = "place", ttl = "1h", handle = places)]
async fn place(_place: Place) {}

#[cached(name = "near", ttl = "1h", handle = nears)]
async fn near(_area: Area) {}

#[cached(name = "parent", ttl = "1h", handle = parents)]
async fn parent(_id: Option<u64>) {}

#[cached(name = "owned", ttl = "1h", handle = owned)]
async fn owned_by(_owner: Owner) {}

#[cached(name = "text", ttl = "1h")]
async fn text(_text: &str) {}

#[cached(name = "ids", ttl = "1h")]
async fn ids(_ids: &[u64]) {}

#[cached(name = "typed", ttl = "1h")]
async fn typed<T>(_id: u64) {}

async fn every_spelling_of_a_key_is_removed(_: &World, _: &Db) {
    macro_rules! expect_removal {
        ($handle:ident, $key:expr, $name:literal.$method:ident($given:expr)) => {
            $handle().put(&$key, ()).await.unwrap();
            assert!($handle().peek(&$key).await.is_some());
            cache($name).unwrap().$method($given).await.unwrap();
            assert_eq!($handle().peek(&$key).await, None, "{}", stringify!($given));
        };
    }
    let berlin = (Country::De, "10115");
    expect_removal!(cities, berlin, "city".invalidate_parts(&["De", "10115"]));
    expect_removal!(cities, berlin, "city".invalidate(&("De", 10115)));
    expect_removal!(cities, berlin, "city".invalidate(&berlin));
    expect_removal!(cities, (Country::De, "NaN"), "city".invalidate_parts(&["De", "NaN"]));
    let street = (Some("17"), 4, true, "true");
    expect_removal!(streets, street, "street".invalidate_parts(&["17", "4", "true", "true"]));
    for typed in ["7", "7\n", " +007"] {
        expect_removal!(users, Id(7), "user".invalidate(typed));
        expect_removal!(parents, Some(7), "parent".invalidate(typed));
    }
    expect_removal!(parents, None::<u64>, "parent".invalidate(&None::<u8>));
    let street = (None::<&str>, 4, true, " 7");
    expect_removal!(streets, street, "street".invalidate(&(None::<u8>, "4", "true\n", " 7")));
    expect_removal!(owned, Owner::User(7), "owned".invalidate(&Owner::User(7)));
    expect_removal!(owned, Owner::Nobody, "owned".invalidate("Nobody"));
    expect_removal!(owned, Owner::Nobody, "owned".invalidate("Nobody\r\n"));
    for typed in ["-7", " -7\r\n", "-007"] {
        expect_removal!(orders, -7, "order".invalidate(typed));
    }
    expect_removal!(orders, 7, "order".invalidate(&Some("7")));
    expect_removal!(
        lists,
        (Country::De, vec!["1", "a"]),
        "list".invalidate(&("De", vec!["1", "a"]))
    );
    expect_removal!(
        lists,
        (Country::De, vec!["1"; 20]),
        "list".invalidate(&(Country::De, vec!["1"; 20]))
    );
    expect_removal!(places, ("eu", 7), "place".invalidate_parts(&["eu", "7"]));
    expect_removal!(nears, Area { x: 1 }, "near".invalidate(&Area { x: 1 }));
}

async fn a_key_of_another_shape_is_an_error(_: &World, _: &Db) {
    let _built = Cache::<(String, u8), ()>::builder("built").ttl(secs(1)).build().unwrap();
    place(("eu".into(), 7)).await;
    near(Area { x: 1 }).await;
    for (name, parts, message) in [
        ("city", &["De"][..], "its keys have 2 parts, not 1"),
        ("city", &["De:10115"], "its keys have 2 parts, not 1"),
        ("city", &["De", "1", "2"], "its keys have 2 parts, not 3"),
        ("built", &["a"], "its keys have 2 parts, not 1"),
        ("place", &["eu"], "its keys have 2 parts, not 1"),
        ("order", &[], "its keys have 1 part, not 0"),
        ("order", &["seven"], "part 1 must be an integer"),
        ("list", &["De", "1"], "part 2 must be a list"),
        ("near", &["1"], "part 1 must be a struct"),
    ] {
        let error = cache(name).unwrap().invalidate_parts(parts).await.unwrap_err();
        assert!(matches!(error, Error::KeyMismatch { .. }), "{error}");
        assert!(error.to_string().contains(message), "{name}: {error}");
    }
    let many = cache("list").unwrap().invalidate(&("De", vec!["1"; 20])).await;
    assert!(many.unwrap_err().to_string().contains("use the handle"));
}

async fn a_part_of_another_form_is_an_error(_: &World, _: &Db) {
    macro_rules! expect_error {
        ($name:literal, $given:expr, $message:literal) => {
            let result = cache($name).unwrap().invalidate($given).await;
            let error = result.expect_err(stringify!($given)).to_string();
            assert!(error.contains($message), "{}: {error}", stringify!($given));
        };
    }
    // These need no call of the function.
    expect_error!("parent", "seven", "must be an integer");
    expect_error!("street", &("a", 4, "t", "b"), "part 3 must be `true` or `false`");
    expect_error!("text", &["a"], "must be a text");
    expect_error!("text", &vec!["a"], "must be a text");
    expect_error!("text", &json!({"id": "a"}), "must be a text");
    expect_error!("ids", &[1], "must be a list");
    expect_error!("user", &json!({"id": 7}), "is a map");
    expect_error!("near", &json!({"x": 1}), "is a map");
    expect_error!("owned", &json!({"User": 7}), "is a map");
    expect_error!("typed", &("Area", 7), "part 1 must be a type's whole path");

    user(Id(7)).await;
    near(Area { x: 1 }).await;
    owned_by(Owner::User(7)).await;
    expect_error!("user", &vec![7], "must be a text or a number");
    expect_error!("near", &(1,), "must be a struct");
    expect_error!("owned", &7, "must be a variant");
    expect_error!("owned", "User(7)", "must be a variant");

    typed::<Area>(7).await;
    let path = std::any::type_name::<Area>();
    cache("typed").unwrap().invalidate_parts(&[path, "7"]).await.unwrap();
    typed::<Area>(7).await;
    assert_eq!(cache("typed").unwrap().stats().loads, 2);
}

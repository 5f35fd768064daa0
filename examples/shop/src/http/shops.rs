//! The public routes. None of them knows that there is a cache.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use super::input::{self, Body, Path, Query};
use crate::error::{Error, Result};
use crate::model::{Area, Branch, Draft, LONGEST_NAME, Overview, Rating, Shop, ShopType, Transfer};
use crate::ratings;

const NO_SHOP: Error = Error::NotFound("shop");

pub async fn get(State(app): App, Path(id): Path<i64>) -> Result<Json<Shop>> {
    app.shops.get(id).await?.map(Json).ok_or(NO_SHOP)
}

#[derive(Deserialize)]
pub struct Ids {
    ids: String,
}

/// The shops that exist, once each, in the order asked.
pub async fn get_many(State(app): App, Query(query): Query<Ids>) -> Result<Json<Vec<Shop>>> {
    let ids = input::ids(&query.ids)?;
    let mut shops = app.shops.get_many(&ids).await?;
    Ok(Json(ids.iter().filter_map(|id| shops.remove(id)).collect()))
}

pub async fn create(State(app): App, Body(draft): Body<Draft>) -> Result<(StatusCode, Json<Shop>)> {
    let blank = Shop { id: 0, name: String::new(), type_id: 1, brand_id: 1, region_id: 1 };
    let new = draft.applied_to(&blank)?;
    let id = app.shops.create(&new, &draft).await?;
    Ok((StatusCode::CREATED, Json(Shop { id, ..new })))
}

pub async fn update(
    State(app): App,
    Path(id): Path<i64>,
    Body(draft): Body<Draft>,
) -> Result<Json<Shop>> {
    let old = app.shops.stored(id).await?;
    app.shops.update(&old, &draft.applied_to(&old)?, &draft).await.map(Json)
}

pub async fn delete(State(app): App, Path(id): Path<i64>) -> Result<StatusCode> {
    app.shops.delete(&app.shops.stored(id).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn is_open(State(app): App, Path(id): Path<i64>) -> Result<Json<Value>> {
    Ok(Json(json!({ "open": app.shops.is_open(id).await?.ok_or(NO_SHOP)? })))
}

pub async fn coupons(State(app): App, Path(id): Path<i64>) -> Result<Json<Value>> {
    Ok(Json(json!({ "coupons": app.shops.coupons(id).await?.ok_or(NO_SHOP)? })))
}

pub async fn claim_coupon(State(app): App, Path(id): Path<i64>) -> Result<Json<Value>> {
    app.shops.get(id).await?.ok_or(NO_SHOP)?;
    Ok(Json(json!({ "coupons": app.shops.claim_coupon(id).await? })))
}

pub async fn transfer_coupons(
    State(app): App,
    Body(transfer): Body<Transfer>,
) -> Result<Json<Value>> {
    if transfer.from == transfer.to {
        return Err(Error::BadRequest("`from` and `to` must be different shops".into()));
    }
    let [from, to] = app.shops.transfer_coupons(&transfer).await?;
    Ok(Json(json!({ "from": { "coupons": from }, "to": { "coupons": to } })))
}

pub async fn overview(State(app): App, Path(id): Path<i64>) -> Result<Json<Overview>> {
    app.shops.overview(id).await?.map(Json).ok_or(NO_SHOP)
}

pub async fn named(State(app): App, Path(name): Path<String>) -> Result<Json<Shop>> {
    let name = name.trim();
    if name.chars().count() > LONGEST_NAME {
        return Err(NO_SHOP);
    }
    app.shops.named(name).await?.map(Json).ok_or(NO_SHOP)
}

pub async fn delivery_area(State(app): App, Path(id): Path<i64>) -> Result<Json<Arc<Area>>> {
    app.shops.delivery_area(id).await?.map(Json).ok_or(NO_SHOP)
}

pub async fn rating(State(app): App, Path(id): Path<i64>) -> Result<Json<Rating>> {
    // First, so that made-up ids never reach the vendor.
    app.shops.get(id).await?.ok_or(NO_SHOP)?;
    ratings::of_shop(id).await.map(Json)
}

pub async fn types(State(app): App) -> Result<Json<Arc<[ShopType]>>> {
    app.shops.types().await.map(Json)
}

#[derive(Deserialize)]
pub struct Page {
    page: Option<NonZeroU32>,
}

pub async fn in_region(
    State(app): App,
    Path(region): Path<u32>,
    Query(query): Query<Page>,
) -> Result<Json<Arc<[Shop]>>> {
    app.shops.in_region(region, query.page.map_or(1, NonZeroU32::get)).await.map(Json)
}

pub async fn branch(State(app): App, Path((brand, id)): Path<(u32, i64)>) -> Result<Json<Branch>> {
    app.shops.branch(brand, id).await?.map(Json).ok_or(Error::NotFound("branch"))
}

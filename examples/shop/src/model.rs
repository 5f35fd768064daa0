//! The service's values.

use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use crate::error::{Error, Result};

pub const LONGEST_NAME: usize = 100;

pub fn checked_name(name: &str) -> Result<String> {
    match (1..=LONGEST_NAME).contains(&name.trim().chars().count()) {
        true => Ok(name.trim().to_owned()),
        false => Err(Error::BadRequest(format!("`name` needs 1 to {LONGEST_NAME} characters"))),
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Shop {
    pub id: i64,
    pub name: String,
    pub type_id: u32,
    pub brand_id: u32,
    pub region_id: u32,
}

/// The body of a `POST` or a `PUT`. What it leaves out gets a default, or stays as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// Allowed, so that what `GET` gave can be edited and sent back.
    pub id: Option<i64>,
    pub name: Option<String>,
    pub type_id: Option<u32>,
    pub brand_id: Option<u32>,
    pub region_id: Option<u32>,
    pub open: Option<bool>,
    pub coupons: Option<u32>,
}

impl Draft {
    /// `base`, with this draft's details.
    pub fn applied_to(&self, base: &Shop) -> Result<Shop> {
        let name = checked_name(self.name.as_ref().unwrap_or(&base.name))?;
        if self.id.is_some_and(|id| id != base.id) {
            return Err(Error::BadRequest("`id` can't be chosen or changed".into()));
        }
        Ok(Shop {
            id: base.id,
            name,
            type_id: self.type_id.unwrap_or(base.type_id),
            brand_id: self.brand_id.unwrap_or(base.brand_id),
            region_id: self.region_id.unwrap_or(base.region_id),
        })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct ShopType {
    pub id: u32,
    pub name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Branch {
    pub name: String,
    /// Its place among the brand's branches, oldest first.
    pub number: u32,
    pub branches: u32,
}

/// What a shop's card shows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub shop: Shop,
    pub kind: Option<String>,
    pub open: bool,
    pub coupons: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rating {
    /// `None` while the vendor has not answered.
    pub stars: Option<i64>,
}

/// The body of a transfer of coupons.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub from: i64,
    pub to: i64,
    pub coupons: u32,
}

/// A polygon, in metres on the city's grid.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub corners: Vec<[i32; 2]>,
}

impl Area {
    /// Stands in for a routing service: a circle of 3 km around the region's centre.
    pub fn around(region_id: u32) -> Self {
        let centre = [region_id % 16, region_id / 16 % 16].map(|cell| f64::from(cell) * 5_000.0);
        let corner = |degrees: u16| {
            let (sine, cosine) = f64::from(degrees).to_radians().sin_cos();
            let on_grid = |metres: f64| (metres / 100.0).round() as i32 * 100;
            [on_grid(centre[0] + 3_000.0 * cosine), on_grid(centre[1] + 3_000.0 * sine)]
        };
        Self { corners: (0..360).map(corner).collect() }
    }
}

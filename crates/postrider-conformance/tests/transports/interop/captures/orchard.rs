//! The recorded system's classes, as a Rust service would declare them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDateTime};
use postrider::{HeaderValue, Message, Uuid, easynetq};
use serde::{Deserialize, Serialize};

macro_rules! messages {
    ($($name:ident($($option:tt)+) { $($field:ident: $type:ty),* })+) => {$(
        #[derive(Message, Clone, Debug, PartialEq)]
        #[message(easynetq = $($option)+)]
        pub struct $name { $(pub $field: $type),* }
    )+};
}

messages! {
    CratePicked("Orchard.Messages.CratePicked, Orchard.Contracts") { crate_id: String, count: i32 }
    LegacyPicked("Orchard.Messages.CratePicked:Orchard.Contracts") { crate_id: String, count: i32 }
    CrateSpoiled("Orchard.Messages.CrateSpoiled, Orchard.Contracts") { crate_id: String }
    Parcel("Orchard.Messages.Parcel`1[[Orchard.Messages.CratePicked, Orchard.Contracts]], Orchard.Contracts") { item: Item }
    DoorOpened("Orchard.Messages.Barn+DoorOpened, Orchard.Contracts") {}
    TreePruned("Orchard.Messages.TreePruned, Orchard.Contracts") { tree: i32 }
    TreeWatered("Orchard.Messages.TreeWatered, Orchard.Contracts") {}
    LegacyWatered("Orchard.Messages.TreeWatered:Orchard.Contracts") {}
    JuicePressed("Orchard.Messages.JuicePressed, Orchard.Contracts", exchange = "orchard.juice", queue_prefix = "orchard.pressing") { litres: i32 }
    JuiceBottled("Orchard.Messages.JuiceBottled, Orchard.Contracts") {}
    FrostWarning("Orchard.Messages.FrostWarning, Orchard.Contracts", exchange = "orchard.alerts", exchange_type = "fanout", queue_prefix = "orchard.frost", queue_type = "quorum") {}
    WashCrate("Orchard.Messages.WashCrate, Orchard.Contracts", queue = "orchard.washing") { crate_id: String }
    PriceRequest("Orchard.Messages.PriceRequest, Orchard.Contracts", reply = PriceResponse) { variety: String }
    YieldRequest("Orchard.Messages.YieldRequest, Orchard.Contracts", reply = StockResponse, queue_type = "quorum") {}
    StockRequest("Orchard.Messages.StockRequest, Orchard.Contracts", reply = StockResponse) {}
    StockResponse("Orchard.Messages.StockResponse, Orchard.Contracts") { crates: i32 }
    LegacyRequest("Orchard.Messages.StockRequest:Orchard.Contracts", reply = LegacyResponse) { variety: String }
    LegacyResponse("Orchard.Messages.StockResponse:Orchard.Contracts") { crates: i32 }
}

#[derive(Message, Clone, Debug, PartialEq)]
#[message(easynetq = "Orchard.Messages.PriceResponse, Orchard.Contracts")]
pub struct PriceResponse {
    #[serde(with = "easynetq::decimal")]
    pub price: String,
    pub currency: String,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "PascalCase")]
pub struct Item {
    crate_id: String,
    count: i32,
}

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "PascalCase", default)]
struct Field {
    name: Option<String>,
    row: i32,
}

#[derive(HeaderValue, Clone, Debug, PartialEq)]
pub enum Grade {
    Unknown,
    Cider,
    Table,
    ExtraFancy = 5,
}

#[derive(Message, Clone, Debug, PartialEq)]
#[message(easynetq = "Orchard.Messages.HarvestReport, Orchard.Contracts")]
pub struct HarvestReport {
    text: Option<String>,
    non_ascii: String,
    escapes: String,
    int: i32,
    long: i64,
    #[serde(with = "easynetq::decimal")]
    decimal: String,
    double: f64,
    bool: bool,
    guid: Uuid,
    #[serde(with = "easynetq::date_time")]
    date_time_utc: SystemTime,
    #[serde(with = "easynetq::date_time")]
    date_time_unspecified: NaiveDateTime,
    #[serde(with = "easynetq::date_time")]
    date_time_offset: DateTime<FixedOffset>,
    #[serde(with = "easynetq::time_span")]
    time_span: Duration,
    #[serde(with = "easynetq::number")]
    r#enum: Grade,
    flags: u32,
    null_text: Option<String>,
    null_int: Option<i32>,
    #[serde(with = "easynetq::null_as_default")]
    list: Vec<String>,
    nested: Field,
    #[serde(with = "easynetq::base64")]
    bytes: Vec<u8>,
    map: BTreeMap<String, i32>,
}

#[derive(Message, Clone, Debug, PartialEq)]
#[message(easynetq = "Orchard.Messages.CrateLabelled, Orchard.Contracts")]
pub struct CrateLabelled {
    crate_id: String,
    #[serde(rename = "HIgnoreDataMember")]
    also_in_body: String,
    #[header]
    h_ignore_data_member: String,
    #[header]
    h_bool: bool,
    #[header]
    h_datetime: NaiveDateTime,
    #[header]
    h_datetimeoffset: DateTime<FixedOffset>,
    #[header]
    h_decimal: String,
    #[header]
    h_double: f64,
    #[header]
    h_enum: Grade,
    #[header]
    h_guid: Uuid,
    #[header]
    h_int: i32,
    #[header]
    h_long: i64,
    #[header]
    h_null: Option<i32>,
    #[header]
    h_string: String,
    #[header]
    h_timespan: Duration,
}

#[derive(Message, Clone, Debug, Default, PartialEq)]
#[message(easynetq = "Orchard.Messages.CrateLabelled, Orchard.Contracts", queue = "labels")]
pub struct Labels {
    #[header]
    pub h_int: Option<i32>,
    #[header]
    pub h_bool: Option<bool>,
    #[header]
    pub h_string: Option<String>,
    #[header]
    pub h_datetime: Option<DateTime<chrono::Utc>>,
    #[header]
    pub h_datetimeoffset: Option<DateTime<FixedOffset>>,
    #[header]
    pub h_enum: Option<Grade>,
}

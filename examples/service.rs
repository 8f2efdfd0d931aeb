//! A worker inside an axum service, with Prometheus metrics, health probes and the dashboard.
//!
//!     cargo run --example service -- [URL] [ADDRESS]

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use postrider::prelude::*;
use postrider_dashboard::{Access, Dashboard};

#[derive(Message)]
#[message(exchange = "payments", subject = "payment.due.{currency}")]
struct PaymentDue {
    invoice: u64,
    currency: String,
}

#[handler(worker = "shop", queue = "charges")]
async fn charge(payment: PaymentDue) -> Result<Outcome, String> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    match payment.invoice % 40 {
        7 => Ok(Outcome::reject(format!("the card for invoice {} has expired", payment.invoice))),
        19 => Err("the bank answered HTTP 503".into()),
        _ => Ok(Outcome::Ack),
    }
}

#[handler(worker = "shop", queue = "ledger", subject = "payment.#", rate_limit = "30/s")]
async fn book(_: PaymentDue) {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().unwrap_or("memory://".into());
    let listener =
        tokio::net::TcpListener::bind(arguments.next().unwrap_or("127.0.0.1:3000".into())).await?;

    // The recorder must be there before the worker starts.
    let metrics = PrometheusBuilder::new().with_recommended_naming(true).install_recorder()?;
    let bus = postrider::connect(url).await?;
    let worker = bus.worker("shop").auto_subscribe().start().await?;

    let (live, ready) = (worker.handle(), worker.handle());
    let status = |is_well| if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let app = Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/livez", get(async move || status(live.is_live())))
        .route("/readyz", get(async move || status(ready.is_ready())))
        .nest_service("/postrider", Dashboard::new(&bus, Access::loopback()).router());
    println!("http://{}/postrider, /metrics, /livez and /readyz", listener.local_addr()?);

    tokio::select! {
        served = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()) => served?,
        published = keep_publishing(&bus) => published?,
        stopped = worker.run() => stopped?,
    }
    Ok(())
}

/// It stands in for the rest of the shop, whose trade comes in waves.
async fn keep_publishing(bus: &Bus) -> postrider::Result<()> {
    for invoice in 0_u64.. {
        bus.publish(&PaymentDue { invoice, currency: "eur".into() }).await?;
        tokio::time::sleep(Duration::from_millis(4 + (invoice % 600).abs_diff(300) / 6)).await;
    }
    Ok(())
}

use postrider::{Consumer, Outcome, RawMessage};
use postrider_conformance::{Fixture, eventually};

use crate::browser::Browser;
use crate::command::{json, serve};
use crate::shop::{FIRST_ID, OrderPlaced, Shop};

/// All of it is done with the keyboard.
pub async fn on_call(fx: Fixture) {
    let (shop, transport) =
        (Shop::with_failures(&fx, 1000).await, fx.bus.transport().capabilities().name);
    let (_server, url) = serve(&fx, &[]).await;
    let browser = Browser::open(&url).await;
    let picture = async |name| browser.picture(&format!("{transport}-{name}")).await;
    browser.sees("consuming").await;
    picture("overview").await;
    browser.press("billing").await;
    browser.find("//tr[.//a='cannot bill # cents'][td='400']").await;
    browser.find("//tr[.//a='the bank answered HTTP 503 for order #'][td='600']").await;
    picture("dead").await;

    browser
        .find("//input[@type='search']")
        .await
        .send_keys("BILL -105 cents\u{e007}")
        .await
        .unwrap();
    browser.find("//tr[.//a='cannot bill # cents'][td='1']").await;
    browser.press("OrderPlaced").await;
    browser.sees("shop on web-1").await;
    picture("message").await;
    browser.press("Edit").await;
    let body = browser.find("//textarea[@id='body']").await;
    let text = body.prop("value").await.unwrap().unwrap();
    for (amount, answer) in [("", "no longer JSON"), ("1", "Replayed 1 edited message")] {
        body.clear().await.unwrap();
        body.send_keys(&text.replace("-105", amount)).await.unwrap();
        browser.press("Replay with these changes").await;
        browser.sees(answer).await;
    }
    assert_eq!(
        shop.billed.next().await,
        OrderPlaced { id: FIRST_ID + 5, cents: 1, tenant: "acme".into() }
    );
    browser.sees("No dead letter matches").await;

    shop.mend_bank();
    let group = json(&fx, &["dead", "list"]).await[0].take();
    assert_eq!(
        json(&fx, &["dead", "replay", "--group", group["id"].as_str().unwrap()]).await["replayed"],
        600
    );
    assert_eq!(shop.billed.take(600).await.len(), 600);

    browser.press("Dead").await;
    browser.find("//tr[td='399']").await;
    browser.find("//input[@type='checkbox']").await.send_keys(" ").await.unwrap();
    browser.press("Delete selected").await;
    browser.sees("Delete 1 selected dead letter for good?").await;
    browser.press("Delete").await;
    browser.find("//tr[td='398']").await;
    browser.press("Pause").await;
    browser.press("Replay all").await;
    browser.sees("every dead letter of billing").await;
    eventually("the pause", async || {
        shop.worker.health().consumers[0].status == postrider::Status::Paused
    })
    .await;
    browser.press("Replay").await;
    browser.sees("No dead letters").await;
    assert_eq!(fx.counts("billing").await.ready, 398);

    browser.press("Routing").await;
    browser.find("//*[local-name()='svg']//*[text()='order.placed']").await;
    picture("routing").await;
    browser.press("Workers").await;
    browser.press("Theme").await;
    browser.sees("on web-1").await;
    picture("workers").await;
    shop.billed.assert_quiet();
    browser.client.close().await.unwrap();
}

pub async fn hostile_content(fx: Fixture) {
    const MARKUP: &str = "<img src=x onerror=alert(1)><b id=injected>&amp;";
    let reject = |raw: RawMessage| async move { Outcome::reject(raw.as_text().unwrap()) };
    let _worker = fx.start(Consumer::new().queue(MARKUP).handle("reject", reject)).await;
    fx.bus
        .publish(&RawMessage::text(MARKUP).named(MARKUP).header(MARKUP, MARKUP))
        .to_queue(MARKUP)
        .await
        .unwrap();
    fx.dead_letters(MARKUP, 1).await;
    let (mut server, url) = serve(&fx, &["--token", "0123456789abcdef", "--read-only"]).await;
    let browser = Browser::open(&url).await;
    browser.client.set_window_size(390, 844).await.unwrap();
    browser
        .find("//input[@type='password']")
        .await
        .send_keys("0123456789abcdef\u{e007}")
        .await
        .unwrap();
    browser.sees("read-only").await;
    browser.picture("phone-overview").await;

    browser.press(MARKUP).await;
    let opener = browser.find("//button[@class='link']").await;
    browser.picture("phone-dead").await;
    assert_eq!(
        browser.run("return document.documentElement.scrollWidth <= innerWidth").await,
        true
    );
    opener.click().await.unwrap();
    assert_eq!(browser.find("//dialog//pre").await.text().await.unwrap(), MARKUP);
    assert_eq!(
        browser.run("return document.querySelectorAll('#injected, [onerror]').length").await,
        0
    );
    assert_eq!(
        browser.run("return /Replay|Delete|Edit|Pause/.test(document.body.innerText)").await,
        false
    );

    browser.press("Close").await;
    server.kill().await.unwrap();
    browser.sees("server does not answer").await;
    browser.client.close().await.unwrap();
}

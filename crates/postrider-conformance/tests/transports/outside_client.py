"""An AMQP client that shares no code with Postrider. Usage: outside_client.py read|send URL QUEUE"""

import datetime
import decimal
import json
import sys

import pika

action, url, queue = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.confirm_delivery()

if action == "read":
    # repr shows the type too: text has quotes, bytes a b, and a number neither.
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    seen = {name: repr(value) for name, value in vars(properties).items() if value is not None}
    seen["headers"] = {name: repr(value).rstrip("L") for name, value in properties.headers.items()}
    print(json.dumps({**seen, "body": body.decode()}))
else:
    headers = {
        "text": "héllo",
        "count": 7,
        "big": 2**40,
        "flag": True,
        "price": decimal.Decimal("19.99"),
        "when": datetime.datetime(2027, 1, 4, 12, 0, 0),
        "raw": b"\x00\xff",
        "list": [1, "two", {"three": None}],
        "nothing": None,
        b"odd\xff": "name",
        "CC": ["nobody"],
    }
    properties = pika.BasicProperties(
        headers=headers,
        correlation_id=b"id\xfe",
        reply_to="answers",
        timestamp=1700000000,
        priority=3,
        expiration="3600000",
        app_id="legacy",
        user_id=pika.URLParameters(url).credentials.username,
    )
    channel.basic_publish("", queue, b'{"id": 5}', properties, mandatory=True)

//! The Lua scripts.
//!
//! A script that fails is not rolled back, so each checks the types of its keys before it changes
//! any. Those that drain a queue are allowed on a full server; the one that publishes is not.

use std::sync::LazyLock;

use redis::{Cmd, cmd};

pub struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

impl Script {
    /// A call with these keys, to which the arguments are still to be added.
    pub fn call(&self, keys: &[impl AsRef<str>]) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&*self.hash).arg(keys.len());
        for key in keys {
            call.arg(key.as_ref());
        }
        call
    }

    pub fn load(&self) -> Cmd {
        cmd("SCRIPT").arg("LOAD").arg(self.source).clone()
    }
}

macro_rules! scripts {
    ($($name:ident = $flags:literal $(+ $file:literal)+;)+) => {$(
        pub static $name: Script = {
            const SOURCE: &str = concat!("#!lua", $flags, "\n", include_str!("common.lua"), $(include_str!($file)),+);
            Script { source: SOURCE, hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into()) }
        };
    )+};
}

scripts! {
    PUBLISH = "" + "publish.lua";
    REPLY = "" + "reply.lua";
    LAYOUT = " flags=allow-oom" + "layout.lua";
    BIND = " flags=allow-oom" + "bind.lua";
    BINDINGS = " flags=no-writes" + "bindings.lua";
    SUBSCRIBE = " flags=allow-oom" + "queue.lua" + "subscribe.lua";
    RECEIVE = " flags=allow-oom" + "queue.lua" + "receive.lua";
    SETTLE = " flags=allow-oom" + "queue.lua" + "settle.lua";
    RENEW = " flags=allow-oom" + "queue.lua" + "renew.lua";
    CLOSE = " flags=allow-oom" + "queue.lua" + "close.lua";
    PURGE = " flags=allow-oom" + "queue.lua" + "purge.lua";
    REMOVE_DEAD = " flags=allow-oom" + "queue.lua" + "remove_dead.lua";
    ADD_DEAD = "" + "queue.lua" + "add_dead.lua";
    READ_DEAD = " flags=no-writes" + "queue.lua" + "read_dead.lua";
    WAITING = " flags=no-writes" + "queue.lua" + "waiting.lua";
    PAUSE = " flags=allow-oom" + "pause.lua";
    CHECK_IN = " flags=allow-oom" + "check_in.lua";
    WORKERS = " flags=no-writes" + "workers.lua";
    COUNTS = " flags=no-writes" + "queue.lua" + "counts.lua";
}

//! The conventions of other frameworks on RabbitMQ.

pub mod easynetq;
mod keys;
pub mod rabbitex;
mod respell;

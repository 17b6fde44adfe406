//! The library's behaviour, through its public API. One binary keeps linking quick.

mod attention;
mod attention_layer;
mod bad_input;
mod basics;
mod cpu_edges;
mod dispatch;
mod drivers;
mod extremes;
mod host_copies;
mod indices;
mod layers;
mod memory;
mod operations;
mod refusals;
mod reopening;
mod support;
mod threads;
mod views;

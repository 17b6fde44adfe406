//! Breaks each of the stand-in's rules through its installed libraries, and sees it caught.

#![cfg(target_os = "linux")]

#[macro_use]
mod support;

mod attention;
mod dropout;
mod elementwise;
mod injection;
mod installation;
mod lines;
mod process;
mod products;
mod protocol;
mod runtime;
mod settings;
mod widening;

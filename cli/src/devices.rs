//! `tensorhal devices`: what each device offers, or why it is absent.

use std::fmt::Display;

use anyhow::Result;
use serde_json::json;
use tensorhal::DeviceInfo;

use crate::output::{absence_json, device_column_width, print};
use crate::{Settings, Status};

pub(crate) fn list(settings: &Settings) -> Result<Status> {
    let devices = settings.open_each()?;
    let width = device_column_width(devices.iter().map(|(device, _)| device.as_str()));
    for (device, opened) in devices {
        match (opened, settings.json) {
            (Ok(context), true) => print_json(&device, context.info())?,
            (Ok(context), false) => print_text(&device, context.info(), width)?,
            (Err(reason), true) => print(absence_json(&device, &reason))?,
            (Err(reason), false) => print(format_args!("{device:<width$} absent: {reason}"))?,
        }
    }
    Ok(Status::Success)
}

fn names(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn print_json(device: &str, info: &DeviceInfo) -> Result<()> {
    print(json!({
        "device": device,
        "present": true,
        "name": info.name,
        "software": info.is_software,
        "memory_bytes": info.memory_bytes,
        "dtypes": names(&info.dtypes),
        "formats": names(&info.formats),
        "fusions": names(info.fusions.iter()),
    }))
}

fn print_text(device: &str, info: &DeviceInfo, width: usize) -> Result<()> {
    print(format_args!("{device:<width$} {}", info.name))?;
    let memory =
        info.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)));
    let lists = [
        ("memory", names(memory)),
        ("dtypes", names(&info.dtypes)),
        ("formats", names(&info.formats)),
        ("fusions", names(info.fusions.iter())),
    ];
    for (label, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
        print(format_args!("{:width$} {label:<8} {}", "", list.join(", ")))?;
    }
    Ok(())
}

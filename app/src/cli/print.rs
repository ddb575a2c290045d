//! Shows an answer as tables, or as JSON.

use std::io::Write;

use comfy_table::{Table, presets::NOTHING};
use serde_json::Value;

pub struct Output {
    pub as_json: bool,
}

impl Output {
    /// Plain fields go one to a line, and each list becomes a table of `columns`, or else of all its fields.
    pub fn answer(&self, answer: &Value, columns: &str) -> anyhow::Result<()> {
        let mut out = std::io::stdout().lock();
        if self.as_json {
            return Ok(writeln!(out, "{answer}")?);
        }
        let fields = answer.as_object().into_iter().flatten();
        let (lists, plain): (Vec<_>, Vec<_>) =
            fields.partition(|(_, value)| value.as_array().is_some_and(|items| items.iter().all(Value::is_object)));
        let plain: Vec<_> = plain
            .into_iter()
            .filter(|(name, _)| *name != "has_more")
            .map(|(name, value)| vec![name.clone(), cell(value)])
            .collect();
        let mut blocks: Vec<_> = (!plain.is_empty()).then(|| table(plain)).into_iter().collect();
        for items in lists.into_iter().filter_map(|(_, list)| list.as_array().filter(|items| !items.is_empty())) {
            let own = items[0].as_object().into_iter().flat_map(|object| object.keys().map(String::as_str));
            let names: Vec<_> = if columns.is_empty() { own.collect() } else { columns.split(' ').collect() };
            let header = names.iter().map(|name| name.to_uppercase()).collect();
            let rows = items.iter().map(|item| names.iter().map(|name| cell(&item[name])).collect());
            blocks.push(table([header].into_iter().chain(rows).collect()));
        }
        Ok(writeln!(out, "{}", blocks.join("\n\n"))?)
    }

    pub fn explanation(&self, answer: &Value) -> anyhow::Result<()> {
        if self.as_json {
            return self.answer(answer, "");
        }
        let mut out = std::io::stdout().lock();
        writeln!(out, "{}", cell(&answer["summary"]))?;
        for transfer in answer["transfers"].as_array().into_iter().filter(|all| all.len() > 1).flatten() {
            writeln!(out, "\n{}\n  {}", cell(&transfer["tx_hash"]), cell(&transfer["explanation"]))?;
        }
        Ok(())
    }
}

fn table(rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Merchants' text must not be able to steer the terminal.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars()
        .map(|symbol| if symbol.is_control() { symbol.escape_default().to_string() } else { symbol.into() })
        .collect()
}

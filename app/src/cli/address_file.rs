//! Reads addresses from a list or a table, as people and spreadsheets save them. No line is passed over in silence
//! if it could be meant as an address.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use stablepipe_pipeline::{chains, xpub::looks_secret};
use stablepipe_schemas::Address;

#[derive(Serialize)]
pub struct Entry {
    #[serde(skip)]
    pub line: u64,
    pub chain: String,
    pub address: Address,
    pub label: Option<String>,
}

struct Columns {
    address: usize,
    chain: Option<usize>,
    label: Option<usize>,
}

pub fn parse(bytes: &[u8], default_chain: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(index) = text.lines().position(|line| line.contains('\0') || (is_damaged && line.contains('\u{fffd}')))
    {
        bail!("line {}: it is not UTF-8; save the file as CSV UTF-8", index + 1);
    }
    let rows = rows(&text)?;
    if let Some((line, _)) = rows.iter().find(|(_, cells)| cells.iter().any(|cell| looks_secret(cell))) {
        bail!("line {line}: this looks like a private key or a seed phrase; nothing was sent");
    }
    let first = rows.iter().position(|(_, cells)| has_address(cells)).context("no line holds an address")?;
    // Lines above a header are a title. Every line below it must hold an address.
    let (first, columns) = match rows[..first]
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, (_, cells))| Some((index + 1, header(cells)?)))
    {
        Some(found) => found,
        None => (first, unnamed_columns(&rows[first])?),
    };

    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for (line, cells) in &rows[first..] {
        if header(cells).is_some() && !has_address(cells) {
            continue;
        }
        let cell = |column: Option<usize>| column.and_then(|column| cells.get(column)).filter(|cell| !cell.is_empty());
        let address = cell(Some(columns.address)).map_or("", String::as_str);
        let address = address.strip_prefix("0X").map_or_else(|| address.into(), |digits| format!("0x{digits}"));
        let address = chains::parse_address(&address).with_context(|| format!("line {line}"))?;
        let mut others =
            cells.iter().enumerate().filter(|(column, _)| *column != columns.address && columns.label != Some(*column));
        ensure!(
            !others.any(|(_, cell)| resembles_address(cell)),
            "line {line}: it has two addresses; put one on each line"
        );
        let chain = cell(columns.chain).map(|chain| chain_name(chain)).or(default_chain.map(chain_name));
        let chain =
            chain.with_context(|| format!("line {line}: it names no chain; add a chain column, or give --chain"))?;
        ensure!(chains::is_name(&chain), "line {line}: {chain:?} is not a chain");
        if seen.insert((chain.clone(), address)) {
            entries.push(Entry { line: *line, chain, address, label: cell(columns.label).cloned() });
        }
    }
    Ok(entries)
}

/// Each row that has something in it, with its line.
fn rows(text: &str) -> anyhow::Result<Vec<(u64, Vec<String>)>> {
    // What follows or precedes the first address tells the separator, whatever a title or a label holds.
    const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
    fn address_in(line: &str) -> Option<&str> {
        line.split(SEPARATORS).find(|cell| resembles_address(cell.trim_matches([' ', '"'])))
    }
    let line = text.lines().find(|line| address_in(line).is_some()).unwrap_or_default();
    let (before, after) = address_in(line).and_then(|address| line.split_once(address)).unwrap_or_default();
    let is_separator = |symbol: &char| SEPARATORS.contains(symbol);
    let separator = before.chars().rfind(is_separator).or(after.chars().find(is_separator));
    let separator = separator.or_else(|| SEPARATORS.into_iter().find(|symbol| text.contains(*symbol))).unwrap_or(',');
    let has_two_cells = |line: &str| line.split(separator).filter(|cell| !cell.trim().is_empty()).count() > 1;
    let is_table = text.lines().any(has_two_cells);
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(separator as u8).from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.into_records() {
        let record = record?;
        // The reader's position is before the empty lines that it skipped.
        let start = record.position().map_or((0, 1), |position| (position.byte() as usize, position.line()));
        let line = start.1 + text[start.0..].bytes().take_while(|byte| *byte == b'\n').count() as u64;
        let mut cells: Vec<String> =
            record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned()).collect();
        // A tab in front of a lone address may be an indent, and not an empty column.
        if !is_table {
            cells.retain(|cell| !cell.is_empty());
        }
        let is_comment = cells.first().is_some_and(|cell| cell.starts_with('#')) && !has_address(&cells);
        if !is_comment && cells.iter().any(|cell| !cell.is_empty()) {
            rows.push((line, cells));
        }
    }
    Ok(rows)
}

fn has_address(cells: &[String]) -> bool {
    cells.iter().any(|cell| resembles_address(cell))
}

/// Also true of an address that was cut short or mistyped, so that it is refused and not taken for a title.
fn resembles_address(cell: &str) -> bool {
    let cell = cell.trim_start_matches('\'');
    cell.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("0x"))
        || (cell.len() >= 26 && cell.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn header(cells: &[String]) -> Option<Columns> {
    let column = |names: &[&str]| {
        cells.iter().position(|cell| {
            let cell = cell.to_lowercase();
            let words: Vec<_> =
                cell.split(|symbol: char| !symbol.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            words.len() <= 2 && words.last().is_some_and(|word| names.contains(word))
        })
    };
    let address = column(&["address"]).or_else(|| column(&["addresses", "wallet"]))?;
    Some(Columns {
        address,
        chain: column(&["chain", "network", "blockchain"]),
        label: column(&["label", "name", "note"]),
    })
}

/// Without a header, a column is known by what is in it.
fn unnamed_columns((line, cells): &(u64, Vec<String>)) -> anyhow::Result<Columns> {
    let address = cells.iter().position(|cell| resembles_address(cell)).expect("the row was chosen for its address");
    let chain = cells.iter().position(|cell| chains::env_of_named(&chain_name(cell)).is_some());
    let mut rest =
        (0..cells.len()).filter(|column| *column != address && Some(*column) != chain && !cells[*column].is_empty());
    let label = rest.next().or(Some(address.max(chain.unwrap_or(0)) + 1));
    ensure!(rest.next().is_none(), "line {line}: its columns are unclear; add a header with address, chain and label");
    Ok(Columns { address, chain, label })
}

fn chain_name(text: &str) -> String {
    text.to_lowercase().replace([' ', '_'], "-")
}

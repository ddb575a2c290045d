use apache_avro::{reader::datum::GenericDatumReader, types::Value};
use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_schemas::{codec::Schema, *};

fn amount(text: &str) -> Result<String, String> {
    text.parse::<Amount>().map(|amount| amount.to_string()).map_err(|error| error.0)
}

#[test]
fn amounts_print_with_at_least_two_decimals() {
    for (given, printed) in [
        ("10", "10.00"),
        ("10.5", "10.50"),
        ("0.000001", "0.000001"),
        ("0", "0.00"),
        ("007.100", "7.10"),
        ("100.000000000000000001", "100.000000000000000001"),
        ("1.00000000000000000000", "1.00"),
    ] {
        assert_eq!(amount(given).as_deref(), Ok(printed));
    }
}

#[test]
fn only_plain_decimals_are_amounts() {
    for text in ["", ".", "1.", ".5", "-1", "+1", "1e3", "1,00", " 1", "1.2.3", "NaN", "١"] {
        assert!(amount(text).unwrap_err().contains("not a decimal"), "{text:?}");
    }
    assert!(amount("0.0000000000000000001").unwrap_err().contains("18 decimals"));
    assert!(amount("340282366920938463464").unwrap_err().contains("too large"));
}

#[test]
fn any_amount_survives_text_and_base_units() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..10_000 {
        let (units, decimals) =
            (u128::from(random.random::<u64>() >> random.random_range(0..64)), random.random_range(0..=18));
        let amount = Amount::from_base_units(units, decimals);
        assert_eq!(amount.to_string().parse(), Ok(amount));
        assert_eq!(amount.base_units(decimals), Some(units));
    }
    assert_eq!(Amount::MAX.to_string().parse(), Ok(Amount::MAX));
    assert_eq!("1.0000001".parse::<Amount>().unwrap().base_units(6), None);
}

#[test]
fn an_address_is_its_bytes() {
    let lower = "0x9858effd232b4033e47d90003d41ec34ecaeda94";
    assert_eq!("0x9858EfFD232B4033E47d90003D41EC34EcaEda94".parse::<Address>().unwrap().to_string(), lower);
    for wrong in
        [&lower[2..], &lower[..41], &format!("0x{lower}"), &format!("0x{}", &lower[..40]), &format!("{lower}00")]
    {
        assert!(wrong.parse::<Address>().is_err(), "{wrong}");
    }
}

#[test]
fn times_take_any_offset_and_print_in_utc() {
    let time: Timestamp = "2027-01-01T02:00:00.123456+02:00".parse().unwrap();
    assert_eq!(time.to_string(), "2027-01-01T00:00:00.123Z");
    assert_eq!(Timestamp(0).to_string(), "1970-01-01T00:00:00.000Z");
    assert!("2027-01-01T00:00:00".parse::<Timestamp>().is_err());
}

#[test]
fn ids_keep_their_parts_apart() {
    assert_ne!(OrderId::of(&[b"ab", b"c"]), OrderId::of(&[b"a", b"bc"]));
    assert_ne!(OrderId::of(&[b"a"]).0, EventId::of(&[b"a"]).0);
}

#[test]
fn schema_ids_are_their_places_and_apache_avro_accepts_every_schema() {
    for (index, schema) in Schema::all().iter().enumerate() {
        assert_eq!(schema.id as usize, index + 1);
        apache_avro::Schema::parse_str(&schema.json).unwrap_or_else(|error| panic!("{}: {error}", schema.name));
        assert!(schema.is_same_as(&schema.json) && !schema.is_same_as("\"string\"") && !schema.is_same_as("{"));
    }
    let stems: Vec<_> =
        Topic::FIXED.into_iter().chain(Topic::of_chain(&"base".into())).map(|topic| topic.stem()).collect();
    assert!(Schema::all().iter().filter_map(|schema| schema.topic).all(|topic| stems.contains(&topic)));
}

fn command() -> Command {
    let cancel = Some(CancelOrder { id: "po_1".into() });
    Command { request_id: "r".into(), org: "acme".into(), env: "live".into(), create: None, cancel }
}

#[test]
fn another_avro_library_reads_the_confluent_framing() {
    let framed = command().encode();
    assert_eq!(framed[..5], [0, 0, 0, 0, 1]);
    let schema = apache_avro::Schema::parse_str(&Schema::all()[0].json).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let Value::Record(fields) = reader.read_value(&mut &framed[5..]).unwrap() else { panic!("not a record") };
    assert_eq!(fields[1], ("org".into(), Value::String("acme".into())));
}

#[test]
fn damaged_records_are_errors() {
    let framed = command().encode();
    assert_eq!(Command::decode(&framed).unwrap(), command());
    for length in 0..framed.len() {
        assert!(Command::decode(&framed[..length]).is_err(), "{length}");
    }
    assert!(Reply::decode(&framed).unwrap_err().to_string().contains("schema id 1, not 2"));
}

/// A record is read with the schema of its id, so a changed schema needs a new id, and must resolve the old one.
#[test]
fn every_schema_reads_what_each_format_wrote() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/history")).unwrap();
    let history: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(history.lines().count() >= 35);
    for (id, json) in history.lines().map(|line| line.split_once(' ').unwrap()) {
        let same_id = &Schema::all()[id.parse::<usize>().unwrap() - 1];
        assert!(same_id.is_same_as(json), "{} has changed under id {id}", same_id.name);
        let newest = Schema::all().iter().rfind(|schema| schema.name == same_id.name).unwrap();
        let [writer, reader] = [&same_id.json, &newest.json].map(|json| apache_avro::Schema::parse_str(json).unwrap());
        apache_avro::schema_compatibility::SchemaCompatibility::can_read(&writer, &reader).unwrap();
    }
}

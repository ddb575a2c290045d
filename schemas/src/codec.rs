//! Avro in the Confluent framing: a zero byte, a four-byte schema id, the datum.

use std::{
    collections::HashSet,
    hash::Hash,
    io::{self, Write},
    sync::LazyLock,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Topic, records::*};

/// A value that has a schema of its own.
pub trait Record: Serialize + DeserializeOwned {
    const SCHEMA_ID: u32;

    fn encode_into(&self, out: &mut Vec<u8>) {
        out.push(0);
        out.extend_from_slice(&Self::SCHEMA_ID.to_be_bytes());
        Schema::of::<Self>().write(self, out);
    }

    /// As if its field for such a record held `part`, which is thus encoded once for all the records that have it.
    ///
    /// # Panics
    /// Unless that field and all after it are null.
    fn encode_around(&self, part: &[u8], out: &mut Vec<u8>) {
        const NULL: u8 = 0;
        const NOT_NULL: u8 = 2;
        let mut fields = Schema::of::<Self>().last_fields.iter();
        let later = fields.position(|id| *id == schema_id(part)).expect("the record has a field for the part");
        self.encode_into(out);
        assert!(out.drain(out.len() - 1 - later..).all(|byte| byte == NULL), "the fields from the part's on are null");
        out.push(NOT_NULL);
        out.extend_from_slice(&part[5..]);
        out.resize(out.len() + later, NULL);
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode_into(&mut out);
        out
    }

    fn decode(framed: &[u8]) -> Result<Self, Undecodable> {
        let schema = Schema::of::<Self>();
        let datum = match schema_id(framed) {
            Some(id) if id == Self::SCHEMA_ID => schema.read(&framed[5..]),
            Some(id) => Err(format!("it has schema id {id}, not {}", Self::SCHEMA_ID)),
            None => Err("it does not start with a zero byte and a four-byte schema id".into()),
        };
        datum.map_err(|cause| Undecodable { record: schema.name, cause })
    }

    /// Whether `framed` claims to be this kind of record.
    fn is(framed: &[u8]) -> bool {
        schema_id(framed) == Some(Self::SCHEMA_ID)
    }
}

/// A record that a compacted topic keeps by key.
pub trait Row: Record {
    type Id: Clone + Eq + Hash;
    const TOPIC: Topic;

    fn id(&self) -> Self::Id;

    fn write_key(id: &Self::Id, key: &mut Vec<u8>);

    /// A stage holds open rows in memory, and reads the others from disk when it needs one.
    fn is_open(&self) -> bool {
        true
    }
}

/// Implements [`Row`] for a record whose key is its `id`.
macro_rules! keyed_by_id {
    ($row:ty, $id:ty, $topic:ident, $is_open:expr) => {
        impl $crate::Row for $row {
            type Id = $id;
            const TOPIC: $crate::Topic = $crate::Topic::$topic;

            fn id(&self) -> $id {
                self.id
            }

            fn write_key(id: &$id, key: &mut Vec<u8>) {
                id.with_text($crate::codec::push_text(key));
            }

            fn is_open(&self) -> bool {
                let is_open: fn(&Self) -> bool = $is_open;
                is_open(self)
            }
        }
    };
}

pub(crate) use keyed_by_id;

pub(crate) fn push_text(key: &mut Vec<u8>) -> impl FnOnce(&str) {
    |text| key.extend_from_slice(text.as_bytes())
}

#[derive(Debug, thiserror::Error)]
#[error("not an Avro {record} in the Confluent framing: {cause}")]
pub struct Undecodable {
    record: &'static str,
    cause: String,
}

pub fn schema_id(framed: &[u8]) -> Option<u32> {
    match *framed {
        [0, a, b, c, d, ..] => Some(u32::from_be_bytes([a, b, c, d])),
        _ => None,
    }
}

/// One entry of the built-in registry.
pub struct Schema {
    pub id: u32,
    pub name: &'static str,
    /// The stem of the public topic that carries it, if one does.
    pub topic: Option<&'static str>,
    /// Self-contained: the records that it names are defined inside.
    pub json: String,
    parsed: serde_avro_fast::Schema,
    /// The optional fields at its end, last first: the id of each one's type, if that has one.
    last_fields: Vec<Option<u32>>,
}

impl Schema {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Schema>> = LazyLock::new(|| REGISTERED.iter().map(Schema::load).collect());
        &ALL
    }

    /// Whether `json` is this schema, apart from layout and documentation.
    pub fn is_same_as(&self, json: &str) -> bool {
        let canonical = |json| apache_avro::Schema::parse_str(json).map(|schema| schema.canonical_form()).ok();
        canonical(json) == canonical(&self.json)
    }

    /// The schema of a public topic.
    pub fn for_topic(topic: &Topic) -> Option<&'static Self> {
        Self::all().iter().find(|schema| schema.topic == Some(topic.stem()))
    }

    fn of<R: Record>() -> &'static Self {
        &Self::all()[R::SCHEMA_ID as usize - 1]
    }

    fn load(&(id, name, topic): &(u32, &'static str, Option<&'static str>)) -> Self {
        let mut tree = Value::from(name);
        define_names(&mut tree, &mut HashSet::new());
        let json = tree.to_string();
        let types = tree["fields"].as_array().into_iter().flatten().rev().map(|field| &field["type"]);
        let id_of = |inner: &Value| REGISTERED.iter().find(|it| *inner == it.1 || inner["name"] == it.1).map(|it| it.0);
        let last_fields = types.take_while(|union| union[0] == "null").map(|union| id_of(&union[1])).collect();
        Self { id, name, topic, parsed: json.parse().expect("the .avsc files are valid"), json, last_fields }
    }

    fn write(&self, record: &impl Serialize, out: &mut Vec<u8>) {
        let mut config = serde_avro_fast::ser::SerializerConfig::new(&self.parsed);
        serde_avro_fast::to_datum(record, Appender(out), &mut config).expect("a record fits its own schema");
    }

    fn read<R: DeserializeOwned>(&self, datum: &[u8]) -> Result<R, String> {
        serde_avro_fast::from_datum_slice(datum, &self.parsed).map_err(|error| error.to_string())
    }
}

/// Most of what Avro writes is a single byte, for which a call to `memcpy` costs more than the rest.
struct Appender<'a>(&'a mut Vec<u8>);

impl Write for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match *bytes {
            [byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Replaces the first mention of each record with the file that defines it.
fn define_names(tree: &mut Value, defined: &mut HashSet<&'static str>) {
    if let Some((name, file)) = FILES.iter().find(|(name, _)| tree == name)
        && defined.insert(name)
    {
        *tree = serde_json::from_str(file).expect("the .avsc files are JSON");
    }
    match tree {
        Value::Array(types) => types.iter_mut().for_each(|each| define_names(each, defined)),
        Value::Object(object) => {
            for key in ["type", "fields", "items", "values"] {
                object.get_mut(key).into_iter().for_each(|each| define_names(each, defined));
            }
        }
        _ => {}
    }
}

macro_rules! schemas {
    (records { $($id:literal $name:ident $(<$life:lifetime>)? => $topic:expr,)+ } parts { $($part:ident)+ }) => {
        $(impl Record for $name $(<$life>)? { const SCHEMA_ID: u32 = $id; })+

        const REGISTERED: &[(u32, &str, Option<&str>)] = &[$(($id, stringify!($name), $topic)),+];

        const FILES: &[(&str, &str)] = &[
            $((stringify!($name), include_str!(concat!("../avro/", stringify!($name), ".avsc"))),)+
            $((stringify!($part), include_str!(concat!("../avro/", stringify!($part), ".avsc"))),)+
        ];
    };
}

// Ids are stored in every record: add new ones at the end, and never renumber.
schemas! {
    records {
        1 Command => Some("order.commands"),
        2 Reply => Some("order.replies"),
        3 Event<'_> => Some("payment.events"),
        4 Order => Some("payment.orders"),
        5 Instruction => Some("payment.instructions"),
        6 Transfer => Some("payment.transfers"),
        7 PaymentException => Some("payment.exceptions"),
        8 ManagedAddress => Some("payment.addresses"),
        9 ChainRecord => Some("chain.raw"),
        10 PublishedBlock => None,
        11 Request => None,
        12 Answer => None,
        13 Counters => None,
        14 RequestKey => None,
        15 ChainProgress => None,
        16 Positions => None,
        17 AddressOwner => None,
        18 Deployment => None,
        19 ChainEnrolment => None,
        20 ApiKey => None,
        21 Endpoint => None,
        22 Delivery => None,
        23 ChainCursor => None,
        24 Refund => Some("payment.refunds"),
        25 PaymentLink => Some("payment.links"),
        26 RefundTally => None,
        27 Policy => None,
        28 PoolState => None,
        29 Org => None,
        30 Stray => None,
        31 Replay => None,
        32 DeathNotice => None,
        33 Claims => None,
        34 ChainHalt => None,
        35 Rest => None,
        36 Quarantine => None,
    }
    parts {
        AcceptedAsset Attempt BlockHeader BlockPoint CancelOrder Checkout ClosedInstruction CreateOrder DeliveryReport
        EndpointSecret EvmLog PaymentInstruction PoolLevel Refusal ReplaySubject Resolution SplTransfer StatusChange
        Step Subscription WatchedToken XpubSource
    }
}

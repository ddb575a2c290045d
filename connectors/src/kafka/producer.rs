//! The calls of librdkafka's producer that the `rdkafka` crate lacks, or makes slow.
#![expect(unsafe_code)]

use std::{
    ffi::CString,
    ptr::{NonNull, null_mut},
    time::{Duration, Instant},
};

use rdkafka::{
    bindings::{self, rd_kafka_message_t},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseProducer, Producer},
    types::RDKafkaRespErr::*,
};

use super::{CALL_TIMEOUT, clients::Observer};

/// Queues keys and values in order. One call for many records takes the locks and reads the clock once.
pub fn produce<'a>(
    producer: &BaseProducer<Observer>,
    topic: &str,
    partition: i32,
    records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> KafkaResult<()> {
    let message = |(key, value): (&[u8], Option<&[u8]>)| rd_kafka_message_t {
        err: RD_KAFKA_RESP_ERR_NO_ERROR,
        rkt: null_mut(),
        partition,
        payload: value.map_or(null_mut(), |value| value.as_ptr().cast_mut().cast()),
        len: value.map_or(0, <[u8]>::len),
        key: key.as_ptr().cast_mut().cast(),
        key_len: key.len(),
        offset: 0,
        _private: null_mut(),
    };
    let (mut messages, name) = (records.map(message).collect::<Vec<_>>(), CString::new(topic)?);
    // SAFETY: the handle lives as long as `producer`, and the name is copied.
    let topic = unsafe { bindings::rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), null_mut()) };
    let topic = NonNull::new(topic).ok_or(KafkaError::MessageProduction(RDKafkaErrorCode::InvalidTopic))?;
    let mut rest = &mut messages[..];
    let outcome = loop {
        let (copy, count) = (bindings::RD_KAFKA_MSG_F_COPY, rest.len() as i32);
        // SAFETY: the messages point to bytes that outlive this call, which only copies them.
        unsafe { bindings::rd_kafka_produce_batch(topic.as_ptr(), partition, copy, rest.as_mut_ptr(), count) };
        match rest.iter().position(|message| message.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            None => break Ok(()),
            // None after it was taken either. A full queue drains, or its records time out and fail the transaction.
            Some(first) if rest[first].err == RD_KAFKA_RESP_ERR__QUEUE_FULL => rest = &mut rest[first..],
            Some(first) => break Err(KafkaError::MessageProduction(rest[first].err.into())),
        }
        producer.poll(Duration::from_millis(2));
    };
    // SAFETY: this gives up the one reference that was taken above.
    unsafe { bindings::rd_kafka_topic_destroy(topic.as_ptr()) };
    outcome
}

/// The crate's own `flush` sleeps 100 ms whenever anything is in flight. librdkafka's returns at the last ack.
pub fn flush(producer: &BaseProducer<Observer>) -> KafkaResult<()> {
    let deadline = Instant::now() + 2 * CALL_TIMEOUT;
    loop {
        // SAFETY: the handle lives as long as `producer`, and librdkafka's calls are thread-safe.
        let code = unsafe { bindings::rd_kafka_flush(producer.client().native_ptr(), 100) };
        // A failed record counts as in flight until its report is taken.
        producer.poll(Duration::ZERO);
        match code {
            RD_KAFKA_RESP_ERR_NO_ERROR => return Ok(()),
            RD_KAFKA_RESP_ERR__TIMED_OUT if Instant::now() < deadline => {}
            code => return Err(KafkaError::Flush(code.into())),
        }
    }
}

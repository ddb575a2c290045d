import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.util.Utf8;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The happy path of a USDC payment on Kafka Streams, exactly once, as a careful Java team would write it:
 * one fused processor, and the records of schemas/avro without reflection.
 *
 * <p>Reads PREFIX.order.commands and PREFIX.chain.raw.ethereum, and writes PREFIX.payment.events.
 */
public class StreamsPeer {
  static final String USAGE = "usage: StreamsPeer rocksdb|memory BROKERS PREFIX STATE_DIR [streams.setting=value ...]";
  static final int COMMAND_SCHEMA = 1, CHAIN_SCHEMA = 9, FRAME_SIZE = 5;
  static final byte[] EVENT_FRAME = {0, 0, 0, 0, 3};
  static final int ABSENT = 0, PRESENT = 1;
  static final int CONFIRMED_DEPTH = 12, DECIMALS = 6, ID_SIZE = 16, SLOT_SIZE = 48;
  static final HexFormat HEX = HexFormat.of();
  static final byte[] USDC = HEX.parseHex("a0b86991c6218b36c1d19d4a2e9eb0ce3606eb48");
  static final byte[] TRANSFER = HEX.parseHex("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
  static final byte[] ZEROS = new byte[24], DIGITS = ascii("0123456789abcdef");
  static final byte[] PO = ascii("po_"), EVT = ascii("evt_"), TR = ascii("tr_"), OX = ascii("0x"), BARE = {};
  static final byte[] PAIR = strings("ethereum", "USDC"), CONTRACT = strings("0x" + HEX.formatHex(USDC));
  static final byte[] PAYMENT = strings("payment");
  static final Bytes PROGRESS = Bytes.wrap(ascii("progress"));

  enum Status {
    CREATED("created", "payment_order.created", "order_created"),
    DETECTED("detected", "payment.detected", "deposit_detected"),
    CONFIRMED("confirmed", "payment.confirmed", "threshold_reached"),
    FINALIZED("finalized", "payment.finalized", "block_finalized");

    static final Status[] ALL = values();
    final byte[] text, eventType, reason;

    Status(String text, String eventType, String reason) {
      this.text = strings(text);
      this.eventType = strings(eventType);
      this.reason = strings(reason);
    }
  }

  /** An order is stored as its status, its slot, and these runs of ready Avro, each after its length. */
  static final int TENANT = 0, MERCHANT_ID = 1, AMOUNT = 2, METADATA = 3, TRANSFER_ID = 4, TRANSFER_REST = 5;

  static class Engine extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    KeyValueStore<Bytes, byte[]> requests, instructions, orders, byBlock, progress;
    long sequence, orderCount, pendingParts, confirmedUpTo, finalizedUpTo, head = -1, now;

    MessageDigest sha256;
    BinaryDecoder in;
    final Buffer event = new Buffer(), state = new Buffer(), matches = new Buffer(), ids = new Buffer();
    final Utf8 org = new Utf8(), env = new Utf8(), merchantId = new Utf8(), idempotencyKey = new Utf8();
    final Utf8 amount = new Utf8(), metadata = new Utf8(), address = new Utf8(), blockHash = new Utf8();
    final byte[] contract = new byte[20], topics = new byte[96], data = new byte[32], tx = new byte[32];
    final byte[] from = new byte[20];
    byte[] order;
    final int[] starts = new int[TRANSFER_REST + 1], lengths = new int[TRANSFER_REST + 1];

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
      super.init(context);
      requests = context.getStateStore("requests");
      instructions = context.getStateStore("instructions");
      orders = context.getStateStore("orders");
      byBlock = context.getStateStore("by-block");
      progress = context.getStateStore("progress");
      byte[] stored = progress.get(PROGRESS);
      if (stored != null) {
        var saved = ByteBuffer.wrap(stored);
        sequence = saved.getLong();
        orderCount = saved.getLong();
        pendingParts = saved.getLong();
        confirmedUpTo = saved.getLong();
        finalizedUpTo = saved.getLong();
        head = saved.getLong();
      }
      try {
        sha256 = MessageDigest.getInstance("SHA-256");
      } catch (NoSuchAlgorithmException e) {
        throw new IllegalStateException(e);
      }
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
      byte[] value = record.value();
      now = record.timestamp();
      in = DecoderFactory.get().binaryDecoder(value, FRAME_SIZE, value.length - FRAME_SIZE, in);
      try {
        switch (ByteBuffer.wrap(value).getInt(1)) {
          case COMMAND_SCHEMA -> createOrder(value);
          case CHAIN_SCHEMA -> applyChainRecord();
          default -> throw new IOException("neither a Command nor a ChainRecord");
        }
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      var saved = ByteBuffer.allocate(48).putLong(sequence).putLong(orderCount).putLong(pendingParts);
      progress.put(PROGRESS, saved.putLong(confirmedUpTo).putLong(finalizedUpTo).putLong(head).array());
    }

    void createOrder(byte[] command) throws IOException {
      in.skipString(); // request_id
      int bodyAt = command.length - in.inputStream().available();
      in.readString(org);
      in.readString(env);
      if (in.readIndex() == ABSENT) return;
      in.readString(merchantId);
      Utf8 key = optional(idempotencyKey);
      in.readString(amount);
      in.skipString(); // amount_mode
      for (long left = in.skipArray(); left > 0; left = in.skipArray()) {
        for (long strings = 2 * left; strings > 0; strings--) in.skipString();
      }
      long expiresAt = in.readLong();
      Utf8 notes = optional(metadata);
      if (optional(address) == null) return;

      long baseUnits = new BigDecimal(amount.toString()).movePointRight(DECIMALS).longValueExact();
      byte[] slot = slot(USDC, HEX.parseHex(address.toString(), 2, 42), 0, baseUnits);
      state.clear();
      state.write(Status.CREATED.ordinal());
      state.write(slot);
      state.beginRun().writeString(org);
      state.avro.writeString(env);
      state.endRun();
      state.beginRun().writeString(merchantId);
      state.endRun();
      sha256.update(state.bytes, 1 + SLOT_SIZE, state.size - 1 - SLOT_SIZE);
      byte[] id = Arrays.copyOf(sha256.digest(), ID_SIZE);
      sha256.update(command, bodyAt, command.length - bodyAt);
      byte[] digest = Arrays.copyOf(sha256.digest(), ID_SIZE);
      if (requests.putIfAbsent(Bytes.wrap(id), digest) != null) return;
      instructions.put(Bytes.wrap(slot), id);
      state.beginRun().writeString(amount);
      state.endRun();
      state.beginRun();
      state.optional(notes);
      state.endRun();
      save(id, state.copy());

      var out = beginEvent(id, Status.CREATED, 0);
      out.writeIndex(PRESENT); // order
      event.hex(PO, id, 0, ID_SIZE);
      copyRun(TENANT, event);
      out.writeLong(orderCount++);
      copyRun(MERCHANT_ID, event);
      event.optional(key);
      event.hex(BARE, digest, 0, ID_SIZE);
      event.write(Status.CREATED.text);
      out.writeLong(1); // version
      copyRun(AMOUNT, event);
      copyRun(AMOUNT, event);
      out.writeLong(1); // accepted_assets
      event.write(PAIR);
      out.writeArrayEnd();
      out.writeLong(1); // instructions
      event.write(PAIR);
      event.write(CONTRACT);
      out.writeString(address);
      out.writeArrayEnd();
      copyRun(METADATA, event);
      out.writeLong(now); // created_at
      out.writeLong(expiresAt);
      out.writeLong(now); // valid_from
      out.writeLong(expiresAt);
      out.writeIndex(ABSENT); // transfer_id
      out.writeIndex(ABSENT); // paid_asset
      out.writeLong(1); // timeline
      event.write(Status.CREATED.text);
      event.write(Status.CREATED.reason);
      out.writeLong(now);
      out.writeLong(sequence - 1);
      out.writeArrayEnd();
      out.writeArrayEnd(); // accepted
      out.writeIndex(ABSENT); // checkout
      out.writeIndex(ABSENT); // transfer
      send(id);
    }

    void applyChainRecord() throws IOException {
      if (in.readIndex() == PRESENT) throw new IOException("a reorg is not on the happy path");
      matches.clear();
      for (long left = in.readArrayStart(); left > 0; left = in.arrayNext()) {
        for (; left > 0; left--) matchLog();
      }
      if (in.readIndex() == PRESENT) sealBlock();
      // A commit may fall inside a block, so its matches so far must be in a store.
      else if (matches.size > 0) byBlock.put(pending(pendingParts++), matches.copy());
      markedHeight(); // safe
      long finalized = Math.min(markedHeight(), head);
      confirmUpTo(finalized);
      while (finalizedUpTo < finalized) advanceAll(byBlock.delete(height(++finalizedUpTo)), Status.FINALIZED, finalizedUpTo);
    }

    void matchLog() throws IOException {
      in.readFixed(contract);
      int count = 0;
      for (long left = in.readArrayStart(); left > 0; left = in.arrayNext()) {
        for (; left > 0; left--, count++) in.readFixed(topics, 32 * (count % 3), 32);
      }
      int dataSize = in.readInt();
      if (dataSize == data.length) in.readFixed(data);
      else in.skipFixed(dataSize);
      in.readFixed(tx, 0, in.readInt());
      long logIndex = in.readLong();
      boolean isTransfer = count == 3 && dataSize == data.length && Arrays.equals(topics, 0, 32, TRANSFER, 0, 32);
      if (!isTransfer || !Arrays.equals(data, 0, 24, ZEROS, 0, 24)) return;
      byte[] id = instructions.get(Bytes.wrap(slot(contract, topics, 76, ByteBuffer.wrap(data).getLong(24))));
      if (id == null) return;
      matches.write(id);
      matches.write(topics, 44, 20);
      matches.write(tx);
      matches.avro.writeLong(logIndex);
    }

    void sealBlock() throws IOException {
      long number = in.readLong();
      in.readString(blockHash);
      in.skipString(); // parent_hash
      long time = in.readLong();
      if (head < 0) confirmedUpTo = finalizedUpTo = number - 1;
      head = number;
      ids.clear();
      for (long part = 0; part < pendingParts; part++) detectAll(byBlock.delete(pending(part)), time);
      pendingParts = 0;
      detectAll(matches.copy(), time);
      if (ids.size > 0) byBlock.put(height(number), ids.copy());
      confirmUpTo(number - CONFIRMED_DEPTH + 1);
    }

    void detectAll(byte[] matched, long blockTime) throws IOException {
      for (var match = DecoderFactory.get().binaryDecoder(matched, null); !match.isEnd(); ) {
        byte[] id = new byte[ID_SIZE];
        match.readFixed(id);
        match.readFixed(from);
        match.readFixed(tx);
        long logIndex = match.readLong();
        index(orders.get(Bytes.wrap(id)));
        if (order[0] != Status.CREATED.ordinal()) continue;
        state.clear();
        state.write(Status.DETECTED.ordinal());
        state.write(order, 1, order.length - 1);
        sha256.update(tx);
        state.beginRun();
        state.hex(TR, sha256.digest(height(logIndex).get()), 0, ID_SIZE);
        state.endRun();
        var out = state.beginRun();
        state.hex(OX, from, 0, 20);
        state.hex(OX, order, 21, 20);
        copyRun(AMOUNT, state);
        out.writeString(Long.toString(ByteBuffer.wrap(order).getLong(41)));
        state.hex(OX, tx, 0, 32);
        out.writeLong(logIndex);
        out.writeLong(head);
        out.writeString(blockHash);
        out.writeLong(blockTime);
        out.writeLong(now); // detected_at
        out.writeLong(1); // sighting
        out.writeLong(sequence); // number
        state.endRun();
        save(id, state.copy());
        sendPayment(id, Status.DETECTED, head);
        ids.write(id);
      }
    }

    void confirmUpTo(long number) throws IOException {
      while (confirmedUpTo < number) advanceAll(byBlock.get(height(++confirmedUpTo)), Status.CONFIRMED, confirmedUpTo);
    }

    void advanceAll(byte[] paid, Status status, long block) throws IOException {
      for (int at = 0; paid != null && at < paid.length; at += ID_SIZE) {
        byte[] id = Arrays.copyOfRange(paid, at, at + ID_SIZE);
        // An in-memory store hands out its own array.
        byte[] next = orders.get(Bytes.wrap(id)).clone();
        next[0] = (byte) status.ordinal();
        save(id, next);
        sendPayment(id, status, block);
        // Unlike delete, this does not read the old value.
        if (status == Status.FINALIZED) instructions.put(Bytes.wrap(Arrays.copyOfRange(next, 1, 1 + SLOT_SIZE)), null);
      }
    }

    void sendPayment(byte[] id, Status status, long block) throws IOException {
      var out = beginEvent(id, status, head - block + 1);
      out.writeIndex(ABSENT); // order
      out.writeIndex(PRESENT); // transfer
      copyRun(TRANSFER_ID, event);
      copyRun(TENANT, event);
      event.write(status.text);
      event.write(PAYMENT);
      out.writeIndex(PRESENT);
      event.hex(PO, id, 0, ID_SIZE);
      event.write(PAIR);
      event.write(CONTRACT);
      copyRun(TRANSFER_REST, event);
      send(id);
    }

    /** Writes an Event as far as its `change`. */
    BinaryEncoder beginEvent(byte[] id, Status status, long confirmations) throws IOException {
      var out = event.avro;
      boolean isNew = status == Status.CREATED;
      event.clear();
      event.write(EVENT_FRAME);
      sha256.update((byte) status.ordinal());
      event.hex(EVT, sha256.digest(id), 0, ID_SIZE);
      copyRun(TENANT, event);
      out.writeLong(sequence++);
      event.write(status.eventType);
      out.writeLong(now);
      out.writeIndex(PRESENT);
      event.hex(PO, id, 0, ID_SIZE);
      out.writeIndex(PRESENT); // change
      copyRun(MERCHANT_ID, event);
      out.writeLong(status.ordinal() + 1); // version
      out.writeIndex(isNew ? ABSENT : PRESENT);
      if (!isNew) event.write(Status.ALL[status.ordinal() - 1].text);
      event.write(status.text);
      event.write(status.reason);
      copyRun(AMOUNT, event);
      copyRun(METADATA, event);
      out.writeIndex(isNew ? ABSENT : PRESENT);
      if (!isNew) out.writeLong(confirmations);
      return out;
    }

    void send(byte[] id) {
      event.write(ZEROS, 0, 4); // no exception, refund, pool or delivery
      byte[] key = Arrays.copyOf(PO, PO.length + 2 * ID_SIZE);
      toHex(id, 0, ID_SIZE, key, PO.length);
      context().forward(new Record<>(key, event.copy(), context().currentSystemTimeMs()));
    }

    void save(byte[] id, byte[] stored) {
      orders.put(Bytes.wrap(id), stored);
      index(stored);
    }

    /** Makes `stored` the order that `copyRun` reads. */
    void index(byte[] stored) {
      order = stored;
      var view = ByteBuffer.wrap(stored);
      for (int run = 0, at = 1 + SLOT_SIZE; at < stored.length; run++) {
        starts[run] = at + Integer.BYTES;
        lengths[run] = view.getInt(at);
        at = starts[run] + lengths[run];
      }
    }

    void copyRun(int run, Buffer to) {
      to.write(order, starts[run], lengths[run]);
    }

    Utf8 optional(Utf8 reused) throws IOException {
      return in.readIndex() == PRESENT ? in.readString(reused) : null;
    }

    /** The number of an optional BlockHeader, or -1. */
    long markedHeight() throws IOException {
      if (in.readIndex() == ABSENT) return -1;
      long number = in.readLong();
      in.skipString();
      in.skipString();
      in.readLong();
      return number;
    }

    static byte[] slot(byte[] contract, byte[] address, int addressAt, long baseUnits) {
      return ByteBuffer.allocate(SLOT_SIZE).put(contract).put(address, addressAt, 20).putLong(baseUnits).array();
    }

    static Bytes height(long number) {
      return Bytes.wrap(ByteBuffer.allocate(8).putLong(number).array());
    }

    static Bytes pending(long part) {
      return height(-1 - part);
    }
  }

  /** Reused, and free of the locks of ByteArrayOutputStream. */
  static final class Buffer extends OutputStream {
    final BinaryEncoder avro = EncoderFactory.get().directBinaryEncoder(this, null);
    byte[] bytes = new byte[1024];
    int size, runAt;

    @Override
    public void write(int value) {
      int at = claim(1);
      bytes[at] = (byte) value;
    }

    @Override
    public void write(byte[] source, int from, int length) {
      int at = claim(length);
      System.arraycopy(source, from, bytes, at, length);
    }

    /** Writes an Avro string. */
    void hex(byte[] prefix, byte[] source, int from, int length) throws IOException {
      avro.writeInt(prefix.length + 2 * length);
      write(prefix);
      int at = claim(2 * length);
      toHex(source, from, length, bytes, at);
    }

    void optional(Utf8 text) throws IOException {
      avro.writeIndex(text == null ? ABSENT : PRESENT);
      if (text != null) avro.writeString(text);
    }

    BinaryEncoder beginRun() {
      runAt = claim(Integer.BYTES);
      return avro;
    }

    void endRun() {
      ByteBuffer.wrap(bytes).putInt(runAt, size - runAt - Integer.BYTES);
    }

    void clear() {
      size = 0;
    }

    byte[] copy() {
      return Arrays.copyOf(bytes, size);
    }

    private int claim(int length) {
      size += length;
      if (size > bytes.length) bytes = Arrays.copyOf(bytes, 2 * size);
      return size - length;
    }
  }

  static void toHex(byte[] source, int from, int length, byte[] target, int at) {
    for (int i = from; i < from + length; i++) {
      target[at++] = DIGITS[source[i] >> 4 & 15];
      target[at++] = DIGITS[source[i] & 15];
    }
  }

  static byte[] ascii(String text) {
    return text.getBytes(US_ASCII);
  }

  static byte[] strings(String... texts) {
    var buffer = new Buffer();
    try {
      for (String text : texts) buffer.avro.writeString(text);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return buffer.copy();
  }

  static Topology topology(boolean inMemory, String prefix) {
    var topology = new Topology()
        .addSource("in", prefix + ".order.commands", prefix + ".chain.raw.ethereum")
        .addProcessor("engine", Engine::new, "in")
        .addSink("events", prefix + ".payment.events", "engine");
    // The record cache slows these stores, whose keys are seldom written twice in one commit.
    for (String name : List.of("requests", "instructions", "orders", "by-block")) {
      var store = inMemory ? Stores.inMemoryKeyValueStore(name) : Stores.persistentKeyValueStore(name);
      topology.addStateStore(Stores.keyValueStoreBuilder(store, Serdes.Bytes(), Serdes.ByteArray()), "engine");
    }
    // Its one key changes with every input: cached, it costs one changelog record per commit.
    var progress = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("progress"), Serdes.Bytes(), Serdes.ByteArray());
    return topology.addStateStore(progress.withCachingEnabled(), "engine");
  }

  public static void main(String[] args) {
    if (args.length < 4 || !List.of("rocksdb", "memory").contains(args[0])) {
      System.err.println(USAGE);
      System.exit(2);
    }
    System.getProperties().putIfAbsent("org.slf4j.simpleLogger.defaultLogLevel", "error");
    var settings = new Properties();
    settings.put("application.id", args[2] + ".peer");
    settings.put("bootstrap.servers", args[1]);
    settings.put("state.dir", args[3]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("producer.batch.size", 512 << 10);
    // Waits for an input that lags, never for one that is drained. One fetch brings both, so blocks keep their turn.
    settings.put("max.task.idle.ms", 0);
    for (String setting : Arrays.copyOfRange(args, 4, args.length)) {
      String[] pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    var streams = new KafkaStreams(topology(args[0].equals("memory"), args[2]), settings);
    streams.setStateListener((next, previous) -> {
      if (next == KafkaStreams.State.RUNNING) System.out.println("running");
      if (next == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
    });
    streams.start();
  }
}

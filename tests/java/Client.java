import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** A producer or a consumer that can run in the background, at a number of records a second. */
abstract class Client extends Thread {
    /** Acknowledged, or consumed and committed. */
    final AtomicLong records = new AtomicLong();
    final AtomicLong errors = new AtomicLong();
    /** Held for each step, so that a pause falls between two. */
    private final Lock turn = new ReentrantLock(true);
    private volatile int rate;
    private volatile boolean paused, stopping, patient;
    /** It idles once it has handled this many more. */
    private long left;

    Client(Conversation.Fields fields) {
        rate = fields.number("rate");
        left = fields.has("most") ? fields.number("most") : Long.MAX_VALUE;
    }

    /** Handles about that many records, or just stays alive if that is 0, and returns how many it handled. */
    abstract int step(int allowed);

    abstract void close(Duration patience);

    void settle() {}

    @Override public void run() {
        double credit = 0;
        for (long last = System.nanoTime(); !stopping; ) {
            long now = System.nanoTime();
            // At most a second's worth builds up, so that no burst follows a stall.
            credit = Math.min(credit + rate * ((now - last) / 1e9), rate);
            last = now;
            int handled = 0;
            turn.lock();
            try {
                handled = step(paused ? 0 : (int) Math.max(Math.min(credit, left), 0));
            } catch (KafkaException e) {
                errors.incrementAndGet();
                e.printStackTrace();
            } finally {
                turn.unlock();
            }
            credit -= handled;
            left -= handled;
            if (handled == 0 || credit < 1) LockSupport.parkNanos(50_000_000);
        }
        close(Duration.ofSeconds(patient ? 120 : 0));
    }

    void setRate(int rate) { this.rate = rate; }

    void setPaused(boolean paused) {
        turn.lock();
        this.paused = paused;
        turn.unlock();
        if (paused) settle();
    }

    void stop(boolean patient) throws InterruptedException {
        this.patient = patient;
        stopping = true;
        if (getState() == State.NEW) start();
        if (patient) join();
    }

    private static Map<String, Object> settings(String bootstrap, Conversation.Fields fields, Map<String, Object> defaults) {
        Map<String, Object> settings = new HashMap<>(defaults);
        settings.put("bootstrap.servers", bootstrap);
        settings.putAll(fields.under("config."));
        return settings;
    }

    static final class Producing extends Client {
        private final KafkaProducer<byte[], byte[]> producer;
        private final String topic, values;
        private final int size;
        private final byte[] key;
        private final long millisAhead;
        private final int[] partitions;
        /** From each send to its acknowledgement, in microseconds. Only a timed producer has them. */
        private final BlockingQueue<Long> latencies;
        private int turns;

        Producing(String bootstrap, Conversation.Fields fields) {
            super(fields);
            topic = fields.text("topic");
            values = fields.text("values");
            latencies = fields.has("timed") ? new LinkedBlockingQueue<>(1_000_000) : null;
            size = fields.number("size");
            key = fields.has("key") ? fields.text("key").getBytes(StandardCharsets.UTF_8) : null;
            millisAhead = fields.has("seconds-ahead") ? fields.number("seconds-ahead") * 1000L : 0;
            var settings = settings(bootstrap, fields, Map.of("linger.ms", 5, "buffer.memory", 4 << 20));
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            partitions = fields.has("partition") ? new int[] {fields.number("partition")}
                : producer.partitionsFor(topic).stream().mapToInt(info -> info.partition()).sorted().toArray();
            if (settings.containsKey("transactional.id")) {
                producer.initTransactions();
                producer.beginTransaction();
            }
        }

        void send(int count) throws InterruptedException, ExecutionException {
            List<Future<?>> acknowledgements = new ArrayList<>();
            for (int i = 0; i < count; i++) acknowledgements.add(sendOne());
            for (Future<?> each : acknowledgements) each.get();
        }

        boolean isThrottled() {
            return producer.metrics().values().stream()
                .anyMatch(each -> each.metricName().name().equals("produce-throttle-time-max") && (double) each.metricValue() > 0);
        }

        long takeP99() {
            List<Long> taken = new ArrayList<>();
            latencies.drainTo(taken);
            Collections.sort(taken);
            return taken.isEmpty() ? -1 : taken.get(taken.size() * 99 / 100);
        }

        void commit() { producer.commitTransaction(); }

        @Override int step(int allowed) {
            int count = Math.min(allowed, 100);
            for (int i = 0; i < count; i++) sendOne();
            return count;
        }

        @Override void settle() { producer.flush(); }

        @Override void close(Duration patience) { producer.close(patience); }

        private Future<?> sendOne() {
            byte[] value = new byte[size];
            if (!values.equals("Zeros")) ThreadLocalRandom.current().nextBytes(value);
            if (values.equals("Letters")) for (int i = 0; i < size; i++) value[i] = (byte) ('a' + (value[i] & 3));
            var record = new ProducerRecord<byte[], byte[]>(topic, partitions[turns++ % partitions.length], System.currentTimeMillis() + millisAhead, key, value);
            long sent = System.nanoTime();
            return producer.send(record, (written, error) -> {
                (error == null ? records : errors).incrementAndGet();
                if (latencies != null) latencies.offer((System.nanoTime() - sent) / 1000);
            });
        }
    }

    static class Consuming extends Client {
        final KafkaConsumer<byte[], byte[]> consumer;
        private final long workMillis;

        Consuming(String bootstrap, Conversation.Fields fields) {
            super(fields);
            workMillis = fields.has("work-ms") ? fields.number("work-ms") : 0;
            var settings = settings(bootstrap, fields, Map.of("auto.offset.reset", "earliest", "enable.auto.commit", false,
                "max.poll.records", Math.max(1, Math.min(fields.number("rate") / 10, 500))));
            consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            consumer.subscribe(List.of(fields.text("topic")));
        }

        @Override int step(int allowed) {
            if (allowed == 0) consumer.pause(consumer.assignment()); else consumer.resume(consumer.assignment());
            var polled = consumer.poll(Duration.ofMillis(allowed == 0 ? 0 : 100));
            if (polled.isEmpty()) return 0;
            if (allowed == 0) {
                // A partition that was assigned during the poll was not paused yet.
                polled.partitions().forEach(partition -> consumer.seek(partition, polled.records(partition).get(0).offset()));
                return 0;
            }
            handle(polled);
            records.addAndGet(polled.count());
            return polled.count();
        }

        void handle(ConsumerRecords<byte[], byte[]> polled) {
            work();
            consumer.commitSync();
        }

        void work() {
            long done = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(workMillis);
            while (System.nanoTime() < done) LockSupport.parkNanos(done - System.nanoTime());
        }

        @Override void close(Duration patience) { consumer.close(); }
    }

    /** Copies each poll to another topic, exactly once. */
    static final class Copying extends Consuming {
        private final String topic;
        private final Map<String, Object> settings;
        private KafkaProducer<byte[], byte[]> producer;

        Copying(String bootstrap, Conversation.Fields fields) {
            super(bootstrap, fields);
            topic = fields.text("copy-to");
            settings = Map.of("bootstrap.servers", bootstrap, "transactional.id", "copy-to-" + topic,
                "linger.ms", 100, "batch.size", 100_000, "buffer.memory", 4 << 20);
        }

        @Override void handle(ConsumerRecords<byte[], byte[]> polled) {
            try {
                copy(polled);
            } catch (KafkaException e) {
                // The next producer aborts what this one left open, and the records are read again.
                closeProducer();
                polled.partitions().forEach(partition -> consumer.seek(partition, polled.records(partition).get(0).offset()));
                throw e;
            }
        }

        private void copy(ConsumerRecords<byte[], byte[]> polled) {
            if (producer == null) {
                producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
                producer.initTransactions();
            }
            producer.beginTransaction();
            Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
            for (var record : polled) {
                producer.send(new ProducerRecord<>(topic, record.value()));
                offsets.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
            work();
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
        }

        private void closeProducer() {
            if (producer != null) producer.close(Duration.ZERO);
            producer = null;
        }

        @Override void close(Duration patience) {
            closeProducer();
            super.close(patience);
        }
    }
}

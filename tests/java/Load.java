import java.io.IOException;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The benchmark's topics and groups, and the producer whose latency it measures. */
public class Load {
    private static final int PARTITIONS = 10, AT_ONCE = 20;
    private static final byte[] VALUE = new byte[100];

    private final Admin admin;
    /** A producer walks every partition it knows for each send, so the timed one knows one topic. */
    private final KafkaProducer<byte[], byte[]> filler, timed;
    private int topics, groups;

    public static void main(String[] args) throws IOException {
        Conversation.serve(new Load(args[0])::answer);
    }

    private Load(String bootstrap) {
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap, "default.api.timeout.ms", 170_000));
        var settings = Map.<String, Object>of("bootstrap.servers", bootstrap, "linger.ms", 0);
        filler = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        timed = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private Object answer(String verb, Conversation.Fields fields) throws Exception {
        switch (verb) {
            case "topics" -> { return addTopics(Math.min(fields.number("count"), topics + AT_ONCE)); }
            case "groups" -> setGroups(fields.number("count"));
            case "busy" -> keepBusy();
            case "burst" -> sendBurst(fields.number("topics"));
            case "latency" -> { return latency(fields.number("rate"), fields.number("seconds")); }
            default -> throw new IllegalArgumentException(verb);
        }
        return "";
    }

    /** Each partition gets two records, so that every topic has its meters. */
    private int addTopics(int count) throws Exception {
        var names = IntStream.range(topics, count).mapToObj(Load::topic).toList();
        admin.createTopics(names.stream().map(name -> new NewTopic(name, PARTITIONS, (short) 1)).toList()).all().get();
        // Only a partition's leader answers this, so no record is sent before it serves.
        var ends = names.stream().flatMap(Load::partitions).collect(Collectors.toMap(id -> id, id -> OffsetSpec.latest()));
        while (admin.listOffsets(ends).all().toCompletionStage().toCompletableFuture().handle((found, error) -> error != null).get()) {
            Thread.sleep(200);
        }
        List<Future<?>> sent = new ArrayList<>();
        for (var id : ends.keySet()) {
            for (int i = 0; i < 2; i++) sent.add(filler.send(new ProducerRecord<>(id.topic(), id.partition(), null, VALUE)));
        }
        for (var each : sent) each.get();
        return topics = count;
    }

    /** Each group has read all of one topic. */
    private void setGroups(int count) throws Exception {
        for (; groups < count; groups++) {
            var commits = partitions(topic(groups % topics)).collect(Collectors.toMap(id -> id, id -> new OffsetAndMetadata(2)));
            admin.alterConsumerGroupOffsets("group-" + groups, commits).all().get();
        }
        admin.deleteConsumerGroups(IntStream.range(count, groups).mapToObj(n -> "group-" + n).toList()).all().get();
        groups = count;
    }

    /** Each partition gets a record of some size every five seconds. */
    private void keepBusy() {
        var sizes = new Random(1);
        Runnable sendToAll = () -> IntStream.range(0, topics).mapToObj(Load::topic).flatMap(Load::partitions).forEach(id ->
                filler.send(new ProducerRecord<>(id.topic(), id.partition(), null, new byte[sizes.nextInt(2_000)])));
        Executors.newSingleThreadScheduledExecutor().scheduleAtFixedRate(sendToAll, 0, 5, TimeUnit.SECONDS);
    }

    /** Each partition of the first topics gets a record, and their groups commit it. */
    private void sendBurst(int liveTopics) throws Exception {
        Map<TopicPartition, Future<RecordMetadata>> sent = new HashMap<>();
        IntStream.range(0, liveTopics).mapToObj(Load::topic).flatMap(Load::partitions).forEach(id ->
                sent.put(id, filler.send(new ProducerRecord<>(id.topic(), id.partition(), null, VALUE))));
        filler.flush();
        List<Future<?>> commits = new ArrayList<>();
        for (int group = 0; group < groups; group++) {
            if (group % topics >= liveTopics) continue;
            Map<TopicPartition, OffsetAndMetadata> ends = new HashMap<>();
            for (var id : partitions(topic(group % topics)).toList()) ends.put(id, new OffsetAndMetadata(sent.get(id).get().offset() + 1));
            commits.add(admin.alterConsumerGroupOffsets("group-" + group, ends).all());
        }
        for (var each : commits) each.get();
    }

    /** The 99th percentile in seconds, counted from when each record was due, so that a stall hides nothing. */
    private double latency(int rate, int seconds) throws Exception {
        long[] took = new long[rate * seconds];
        List<Future<?>> sent = new ArrayList<>();
        long start = System.nanoTime();
        for (int i = 0; i < took.length; i++) {
            int place = i;
            long due = start + i * 1_000_000_000L / rate;
            while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
            var record = new ProducerRecord<byte[], byte[]>(topic(0), 0, null, VALUE);
            sent.add(timed.send(record, (written, error) -> took[place] = System.nanoTime() - due));
        }
        for (var each : sent) each.get();
        Arrays.sort(took);
        return took[took.length * 99 / 100] / 1e9;
    }

    private static String topic(int number) { return "topic-" + number; }

    private static Stream<TopicPartition> partitions(String topic) {
        return IntStream.range(0, PARTITIONS).mapToObj(index -> new TopicPartition(topic, index));
    }
}

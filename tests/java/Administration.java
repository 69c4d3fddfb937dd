import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;

/** The driver's commands that go through Kafka's admin client. */
final class Administration {
    private final Admin admin;

    Administration(String bootstrap) {
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap, "client.id", "lab-admin", "default.api.timeout.ms", 120_000));
    }

    Object answer(String verb, Conversation.Fields fields) throws Exception {
        switch (verb) {
            case "create-topic" -> createTopic(fields);
            case "delete-topic" -> admin.deleteTopics(List.of(fields.text("topic"))).all().get();
            case "topics" -> { return String.join(",", admin.listTopics().names().get()); }
            case "set-config" -> setConfig(fields);
            case "config" -> { return config(fields); }
            case "set-quota" -> setQuota(fields);
            case "quota" -> { return quota(fields); }
            case "dump" -> { return String.join("\t", retry(this::dump)); }
            case "reassign" -> admin.alterPartitionReassignments(
                Map.of(partition(fields), Optional.of(new NewPartitionReassignment(ids(fields.text("replicas")))))).all().get();
            case "elect" -> elect(fields);
            case "leader" -> { return Optional.ofNullable(describe(fields).leader()).filter(node -> node.id() >= 0).map(Node::idString).orElse(""); }
            case "replicas" -> { return ids(describe(fields).replicas()); }
            case "in-sync" -> { return ids(describe(fields).isr()); }
            case "commit" -> retry(() -> admin.alterConsumerGroupOffsets(fields.text("group"),
                Map.of(partition(fields), new OffsetAndMetadata(Long.parseLong(fields.text("offset"))))).all().get());
            case "committed" -> {
                var offsets = admin.listConsumerGroupOffsets(fields.text("group")).partitionsToOffsetAndMetadata().get();
                return offsets.get(partition(fields)) == null ? "" : offsets.get(partition(fields)).offset();
            }
            case "end-offset" -> { return offset(partition(fields), OffsetSpec.latest()); }
            case "scram-user" -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(fields.text("user"),
                new ScramCredentialInfo(ScramMechanism.fromMechanismName(fields.text("mechanism")), 4096), fields.text("password")))).all().get();
            case "allow" -> admin.createAcls(List.of(new AclBinding(
                new ResourcePattern(ResourceType.fromString(fields.text("resource")), fields.text("name"), PatternType.LITERAL),
                new AccessControlEntry(fields.text("principal"), "*", AclOperation.fromString(fields.text("operation")), AclPermissionType.ALLOW)))).all().get();
            default -> throw new IllegalArgumentException(verb);
        }
        return "";
    }

    private void createTopic(Conversation.Fields fields) throws Exception {
        String name = fields.text("topic");
        Map<Integer, List<Integer>> assignment = new HashMap<>();
        fields.under("assign.").forEach((partition, replicas) -> assignment.put(Integer.valueOf(partition), ids(replicas)));
        NewTopic topic = assignment.isEmpty()
            ? new NewTopic(name, fields.number("partitions"), (short) fields.number("replicas"))
            : new NewTopic(name, assignment);
        admin.createTopics(List.of(topic.configs(fields.under("config.")))).all().get();
        // Only a partition's leader answers this, so every partition serves afterwards.
        var ends = IntStream.range(0, fields.number("partitions")).boxed()
            .collect(Collectors.toMap(partition -> new TopicPartition(name, partition), partition -> OffsetSpec.latest()));
        retry(() -> admin.listOffsets(ends).all().get());
    }

    private void setConfig(Conversation.Fields fields) throws Exception {
        var change = new AlterConfigOp(new ConfigEntry(fields.text("key"), fields.all().get("value")),
            fields.has("value") ? AlterConfigOp.OpType.SET : AlterConfigOp.OpType.DELETE);
        admin.incrementalAlterConfigs(Map.of(resource(fields), List.of(change))).all().get();
    }

    /** The override at that very level, and not what shows through from another. */
    private String config(Conversation.Fields fields) throws Exception {
        ConfigResource resource = resource(fields);
        ConfigEntry entry = retry(() -> admin.describeConfigs(List.of(resource)).all().get()).get(resource).get(fields.text("key"));
        return entry != null && entry.source() == level(resource) ? "=" + entry.value() : "absent";
    }

    private void setQuota(Conversation.Fields fields) throws Exception {
        var change = new ClientQuotaAlteration.Op(fields.text("key"), fields.has("value") ? Double.valueOf(fields.text("value")) : null);
        admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity(fields), List.of(change)))).all().get();
    }

    private Object quota(Conversation.Fields fields) throws Exception {
        var quotas = admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get();
        return Objects.toString(quotas.getOrDefault(entity(fields), Map.of()).get(fields.text("key")), "");
    }

    private List<String> dump() throws Exception {
        List<String> lines = new ArrayList<>();
        admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get().forEach((entity, limits) -> {
            var names = new TreeMap<>(entity.entries());
            names.replaceAll((type, name) -> Objects.toString(name, "<default>"));
            limits.forEach((key, value) -> lines.add("quota " + names + " " + key + "=" + value));
        });
        List<ConfigResource> resources = new ArrayList<>(List.of(new ConfigResource(ConfigResource.Type.BROKER, "")));
        admin.describeCluster().nodes().get().forEach(node -> resources.add(new ConfigResource(ConfigResource.Type.BROKER, node.idString())));
        Set<String> topics = new HashSet<>(admin.listTopics().names().get());
        topics.removeIf(name -> name.startsWith("_"));
        topics.forEach(name -> resources.add(new ConfigResource(ConfigResource.Type.TOPIC, name)));
        admin.describeConfigs(resources).all().get().forEach((resource, config) -> config.entries().stream()
            .filter(entry -> entry.source() == level(resource))
            .forEach(entry -> lines.add("config " + resource.type() + " " + resource.name() + " " + entry.name() + "=" + entry.value())));
        admin.describeTopics(topics).allTopicNames().get().forEach((name, topic) ->
            topic.partitions().forEach(each -> lines.add("replicas " + name + "-" + each.partition() + " " + ids(each.replicas()))));
        return lines;
    }

    private static ConfigEntry.ConfigSource level(ConfigResource resource) {
        return resource.type() == ConfigResource.Type.TOPIC ? ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG
            : resource.isDefault() ? ConfigEntry.ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG : ConfigEntry.ConfigSource.DYNAMIC_BROKER_CONFIG;
    }

    private void elect(Conversation.Fields fields) throws Exception {
        var type = ElectionType.valueOf(fields.text("type"));
        retry(() -> {
            var failure = admin.electLeaders(type, Set.of(partition(fields))).partitions().get().get(partition(fields));
            if (failure.isPresent() && !(failure.get() instanceof ElectionNotNeededException)) throw new ExecutionException(failure.get());
            return null;
        });
    }

    private TopicPartitionInfo describe(Conversation.Fields fields) throws Exception {
        String topic = fields.text("topic");
        return retry(() -> admin.describeTopics(List.of(topic)).allTopicNames().get()).get(topic).partitions().get(fields.number("partition"));
    }

    private long offset(TopicPartition partition, OffsetSpec which) throws Exception {
        return retry(() -> admin.listOffsets(Map.of(partition, which)).all().get()).get(partition).offset();
    }

    /** A broker learns of a change a little after the controller has confirmed it. */
    private static <T> T retry(Callable<T> call) throws Exception {
        for (long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(60); ; Thread.sleep(100)) {
            try {
                return call.call();
            } catch (ExecutionException e) {
                if (!(e.getCause() instanceof RetriableException) || System.nanoTime() > deadline) throw e;
            }
        }
    }

    private static ConfigResource resource(Conversation.Fields fields) {
        return fields.has("topic")
            ? new ConfigResource(ConfigResource.Type.TOPIC, fields.text("topic"))
            : new ConfigResource(ConfigResource.Type.BROKER, fields.text("broker"));
    }

    private static ClientQuotaEntity entity(Conversation.Fields fields) {
        Map<String, String> parts = fields.under("entity.");
        parts.replaceAll((type, name) -> name.equals("<default>") ? null : name);
        return new ClientQuotaEntity(parts);
    }

    private static TopicPartition partition(Conversation.Fields fields) {
        return new TopicPartition(fields.text("topic"), fields.number("partition"));
    }

    private static List<Integer> ids(String text) { return Stream.of(text.split(",")).map(Integer::valueOf).toList(); }

    private static String ids(List<Node> nodes) { return nodes.stream().map(Node::idString).collect(Collectors.joining(",")); }
}

import java.io.IOException;
import java.util.*;
import javax.management.*;
import javax.management.remote.*;
import javax.rmi.ssl.SslRMIClientSocketFactory;

/** Kafka's own clients, and Java's own JMX client, at a test's command. */
public class Driver {
    private final String bootstrap;
    private final Administration administration;
    private final List<Client> clients = new ArrayList<>();
    private final Map<String, MBeanServerConnection> jvms = new HashMap<>();

    public static void main(String[] args) throws IOException {
        Conversation.serve(new Driver(args[0])::answer);
    }

    private Driver(String bootstrap) {
        this.bootstrap = bootstrap;
        administration = new Administration(bootstrap);
    }

    private Object answer(String verb, Conversation.Fields fields) throws Exception {
        switch (verb) {
            case "producer" -> { return keep(new Client.Producing(bootstrap, fields)); }
            case "consumer" -> { return keep(fields.has("copy-to") ? new Client.Copying(bootstrap, fields) : new Client.Consuming(bootstrap, fields)); }
            case "new-producers" -> { return keep(new RawClient.NewProducers(fields)); }
            case "leak-connections" -> { return keep(new RawClient.Connecting(fields, true)); }
            case "reconnect" -> { return keep(new RawClient.Connecting(fields, false)); }
            case "wrong-logins" -> { return keep(new RawClient.WrongLogins(fields)); }
            case "hang-transaction" -> RawClient.hangTransaction(fields);
            case "send" -> ((Client.Producing) client(fields)).send(fields.number("records"));
            case "commit-transaction" -> ((Client.Producing) client(fields)).commit();
            case "run" -> client(fields).start();
            case "rate" -> client(fields).setRate(fields.number("rate"));
            case "pause" -> client(fields).setPaused(true);
            case "resume" -> client(fields).setPaused(false);
            case "records" -> { return client(fields).records; }
            case "errors" -> { return client(fields).errors; }
            case "throttled" -> { return ((Client.Producing) client(fields)).isThrottled(); }
            case "p99" -> { return ((Client.Producing) client(fields)).takeP99(); }
            case "stop" -> client(fields).stop(true);
            case "abandon" -> client(fields).stop(false);
            case "attribute" -> { return attribute(fields); }
            default -> { return administration.answer(verb, fields); }
        }
        return "";
    }

    private int keep(Client client) {
        clients.add(client);
        return clients.size() - 1;
    }

    private Client client(Conversation.Fields fields) { return clients.get(fields.number("client")); }

    private Object attribute(Conversation.Fields fields) throws IOException, JMException {
        String address = fields.text("address");
        try {
            if (jvms.containsKey(address)) return read(jvms.get(address), fields);
        } catch (IOException e) {
            // The node has restarted since.
        }
        Map<String, Object> options = new HashMap<>();
        options.put(JMXConnector.CREDENTIALS, new String[] {fields.text("user"), fields.text("password")});
        options.put("jmx.remote.x.client.connection.check.period", 0L);
        if (fields.text("registry-tls").equals("true")) options.put("com.sun.jndi.rmi.factory.socket", new SslRMIClientSocketFactory());
        var url = new JMXServiceURL("service:jmx:rmi:///jndi/rmi://" + address + "/jmxrmi");
        jvms.put(address, JMXConnectorFactory.connect(url, options).getMBeanServerConnection());
        return read(jvms.get(address), fields);
    }

    private static Object read(MBeanServerConnection jvm, Conversation.Fields fields) throws IOException, JMException {
        try {
            return "=" + jvm.getAttribute(new ObjectName(fields.text("bean")), fields.text("attribute"));
        } catch (InstanceNotFoundException e) {
            return "absent";
        }
    }
}

import java.lang.management.ManagementFactory;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import javax.management.*;
import javax.management.openmbean.*;

/** A JVM with whatever beans a test asks for. */
public class StandIn {
    private static final MBeanServer SERVER = ManagementFactory.getPlatformMBeanServer();
    private static final Map<ObjectName, Bean> BEANS = new HashMap<>();
    private static final AtomicInteger BLOCKED = new AtomicInteger();
    private static volatile CountDownLatch gate = new CountDownLatch(1);

    public static void main(String[] args) throws Exception {
        Conversation.serve((verb, fields) -> {
            switch (verb) {
                case "set" -> set(fields.text("bean"), fields.under("attribute."));
                case "set-many" -> {
                    for (int i = 0; i < fields.number("count"); i++) {
                        set(fields.text("bean").replace("{}", String.valueOf(i)), fields.under("attribute."));
                    }
                }
                case "unregister" -> {
                    for (ObjectName name : SERVER.queryNames(new ObjectName(fields.text("pattern")), null)) {
                        SERVER.unregisterMBean(name);
                        BEANS.remove(name);
                    }
                }
                case "release" -> {
                    CountDownLatch opened = gate;
                    gate = new CountDownLatch(1);
                    opened.countDown();
                }
                case "blocked" -> { return BLOCKED.get(); }
                case "threads" -> { return ManagementFactory.getThreadMXBean().getThreadCount(); }
                case "reads" -> { return BEANS.get(new ObjectName(fields.text("bean"))).reads.get(); }
                default -> throw new IllegalArgumentException(verb);
            }
            return "";
        });
    }

    private static void set(String text, Map<String, String> attributes) throws JMException {
        ObjectName name = new ObjectName(text);
        Bean bean = BEANS.computeIfAbsent(name, unused -> new Bean());
        attributes.forEach((attribute, value) -> bean.getters.put(attribute, getter(value)));
        if (!SERVER.isRegistered(name)) SERVER.registerMBean(bean, name);
    }

    /** From KIND:VALUE. */
    private static Callable<Object> getter(String description) {
        String[] parts = description.split(":", 2);
        String value = parts[1];
        return switch (parts[0]) {
            case "int" -> () -> Integer.valueOf(value);
            case "long" -> () -> Long.valueOf(value);
            case "double" -> () -> Double.longBitsToDouble(Long.parseUnsignedLong(value));
            case "bool" -> () -> Boolean.valueOf(value);
            case "text" -> () -> value;
            case "null" -> () -> null;
            case "throws" -> () -> { throw new IllegalStateException("this getter throws"); };
            case "blocks" -> StandIn::block;
            case "composite" -> () -> composite(value);
            case "unserializable" -> Object::new;
            case "externalizable" -> () -> java.time.Instant.EPOCH;
            default -> throw new IllegalArgumentException(description);
        };
    }

    private static Object block() throws InterruptedException {
        CountDownLatch closed = gate;
        BLOCKED.incrementAndGet();
        closed.await();
        BLOCKED.decrementAndGet();
        return 0L;
    }

    /** From NAME=NUMBER,NAME=NUMBER. */
    private static Object composite(String text) throws OpenDataException {
        Map<String, Long> members = new TreeMap<>();
        for (String member : text.split(",")) members.put(member.split("=")[0], Long.valueOf(member.split("=")[1]));
        String[] names = members.keySet().toArray(new String[0]);
        OpenType<?>[] types = Collections.nCopies(names.length, SimpleType.LONG).toArray(new OpenType<?>[0]);
        return new CompositeDataSupport(new CompositeType("members", "members", names, names, types), members);
    }

    private static final class Bean implements DynamicMBean {
        final Map<String, Callable<Object>> getters = new ConcurrentHashMap<>();
        final AtomicInteger reads = new AtomicInteger();

        @Override public Object getAttribute(String name) throws AttributeNotFoundException, MBeanException {
            reads.incrementAndGet();
            if (!getters.containsKey(name)) throw new AttributeNotFoundException(name);
            try {
                return getters.get(name).call();
            } catch (Exception e) {
                throw new MBeanException(e);
            }
        }

        @Override public AttributeList getAttributes(String[] names) {
            AttributeList found = new AttributeList();
            for (String name : names) {
                try {
                    found.add(new Attribute(name, getAttribute(name)));
                } catch (JMException e) {
                    // Left out, as the JDK's own beans do.
                }
            }
            return found;
        }

        @Override public MBeanInfo getMBeanInfo() { return new MBeanInfo("Bean", "", null, null, null, null); }

        @Override public void setAttribute(Attribute attribute) { throw new UnsupportedOperationException(); }

        @Override public AttributeList setAttributes(AttributeList attributes) { throw new UnsupportedOperationException(); }

        @Override public Object invoke(String action, Object[] arguments, String[] types) { throw new UnsupportedOperationException(); }
    }
}

import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;

/** Answers each line of input, TAG VERB KEY=VALUE..., with TAG ok RESULT or TAG error REASON. Tabs separate the fields. */
final class Conversation {
    interface Handler { Object answer(String verb, Fields fields) throws Exception; }

    record Fields(Map<String, String> all) {
        boolean has(String key) { return all.containsKey(key); }

        String text(String key) { return Objects.requireNonNull(all.get(key), key); }

        int number(String key) { return Integer.parseInt(text(key)); }

        /** The fields whose keys start with the prefix, without it. */
        Map<String, String> under(String prefix) {
            Map<String, String> found = new LinkedHashMap<>();
            all.forEach((key, value) -> { if (key.startsWith(prefix)) found.put(key.substring(prefix.length()), value); });
            return found;
        }
    }

    static void serve(Handler handler) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Map<String, String> fields = new LinkedHashMap<>();
            for (int i = 2; i < words.length; i++) {
                String[] pair = words[i].translateEscapes().split("=", 2);
                fields.put(pair[0], pair[1]);
            }
            String reply;
            try {
                reply = "ok\t" + handler.answer(words[1], new Fields(fields));
            } catch (Exception e) {
                reply = "error\t" + e;
            }
            output.println(words[0] + "\t" + reply.replace('\n', ' '));
        }
        System.exit(0);
    }
}

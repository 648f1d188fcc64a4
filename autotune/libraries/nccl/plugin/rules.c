#include "rules.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quirks.h"

#define HEADER "autotune-rules"

enum { LINE_BYTES = 256, MAX_CHUNK_PERCENT = 200 };

const char *const COLLECTIVE_NAMES[] = {"broadcast", "reduce", "allgather", "reduce_scatter",
                                        "allreduce"};
const char *const ALGORITHM_NAMES[] = {"any",           "tree", "ring",      "collnet_direct",
                                       "collnet_chain", "nvls", "nvls_tree", "pat"};
const char *const PROTOCOL_NAMES[] = {"any", "ll", "ll128", "simple"};

static int index_of(const char *word, const char *const *names, int count) {
    for (int index = 0; word && index < count; index++)
        if (strcmp(word, names[index]) == 0) return index;
    return -1;
}

/* Not strtoull, which takes signs and ties the library to a recent glibc. */
static int parse_number(const char *word, uint64_t most, uint64_t *number) {
    if (!word) return 0;
    for (*number = 0; *word; word++) {
        unsigned digit = (unsigned)(*word - '0');
        if (digit > 9 || *number > (most - digit) / 10) return 0;
        *number = *number * 10 + digit;
    }
    return 1;
}

/* Give the next word, or NULL at the end of the line. */
static char *next_word(char **rest) { return strtok_r(NULL, " ", rest); }

/* Read `default` or ALGORITHM PROTOCOL CHANNELS [CHUNK%], and give the word after that. */
static int parse_branch(char **rest, Branch *branch, char **after) {
    char *word = next_word(rest);
    if (word && strcmp(word, "default") == 0) {
        *after = next_word(rest);
        return 1;
    }
    int algorithm = index_of(word, ALGORITHM_NAMES, 1 + ALGORITHMS) - 1;
    int protocol = index_of(next_word(rest), PROTOCOL_NAMES, 1 + PROTOCOLS) - 1;
    uint64_t channels, percent = 0;
    if (!parse_number(next_word(rest), MAX_CHANNELS, &channels)) return 0;
    if ((word = next_word(rest)) && word[strlen(word) - 1] == '%') {
        word[strlen(word) - 1] = '\0';
        if (!parse_number(word, MAX_CHUNK_PERCENT, &percent) || percent == 0) return 0;
        word = next_word(rest);
    }
    *after = word;
    *branch = (Branch){.is_set = 1, .choice = {algorithm, protocol, (int)channels, (int)percent}};
    return algorithm >= ANY && protocol >= ANY;
}

static int parse_rule(char *line, Rule *rule, uint64_t *nodes, uint64_t *ranks) {
    char *rest, *after;
    *rule = (Rule){
        .collective = index_of(strtok_r(line, " ", &rest), COLLECTIVE_NAMES, COLLECTIVES)};
    uint64_t *numbers[] = {nodes, ranks, &rule->min_bytes, &rule->max_bytes};
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++)
        if (!parse_number(next_word(&rest), UINT64_MAX, numbers[index])) return 0;
    if (!parse_branch(&rest, &rule->first, &after)) return 0;
    rule->has_second = after && strcmp(after, "else") == 0 && can_average(rule->collective);
    if (rule->has_second && !parse_branch(&rest, &rule->second, &after)) return 0;
    return !after && rule->collective >= 0 && rule->min_bytes <= rule->max_bytes;
}

static const char *append(Rules *rules, const Rule *rule) {
    size_t count = rules->count;
    const Rule *last = count ? &rules->all[count - 1] : NULL;
    if (last && (rule->collective < last->collective ||
                 (rule->collective == last->collective && rule->min_bytes <= last->max_bytes)))
        return "this rule overlaps the one before it, or is out of order";
    if ((count & (count - 1)) == 0) {
        Rule *larger = realloc(rules->all, (count ? 2 * count : 1) * sizeof *larger);
        if (!larger) return "out of memory";
        rules->all = larger;
    }
    if (rules->of[rule->collective].count++ == 0) rules->of[rule->collective].first = count;
    rules->all[rules->count++] = *rule;
    return NULL;
}

/* Give what is wrong, or NULL. Line ends, blank lines and comments are left out of the hash. */
static const char *parse(FILE *file, Rules *rules, const Setup *setup, size_t *line_number) {
    enum { BEFORE, INSIDE, AFTER } place = BEFORE;
    uint64_t hash = FNV_OFFSET;
    char buffer[LINE_BYTES];
    int pat_may_average = may_average_with_pat(setup), sets_left = 0;
    Rules *set = rules;
    while (fgets(buffer, sizeof buffer, file)) {
        char *line = buffer;
        ++*line_number;
        if (!strchr(line, '\n') && !feof(file)) return "this line is too long, or is not text";
        if (*line_number == 1 && strncmp(line, "\xef\xbb\xbf", 3) == 0) line += 3;
        size_t length = strlen(line);
        while (length && strchr(" \t\r\n", line[length - 1])) line[--length] = '\0';
        if (length == 0 || *line == '#') continue;

        if (place == AFTER) return "there is text after the \"end\" line";
        if (place == BEFORE) {
            if (strcmp(line, HEADER " 3") == 0) sets_left = MAX_SETS - 1;
            else if (strcmp(line, HEADER " 1") != 0 && strcmp(line, HEADER " 2") != 0)
                return "a rules file starts with \"" HEADER "\" and its version, 1 to 3";
            place = INSIDE;
        } else if (strncmp(line, "end ", 4) == 0) {
            snprintf(rules->hash, sizeof rules->hash, "%016" PRIx64, hash);
            if (strcmp(line + 4, rules->hash) != 0)
                return "the rules do not match their hash, so the file is damaged or was edited";
            place = AFTER;
        } else {
            hash = fnv1a(fnv1a(hash, line, length), "\n", 1);
            if (sets_left && strcmp(line, "next") == 0) {
                if (!(set = set->next_set = calloc(1, sizeof *set))) return "out of memory";
                sets_left--;
                continue;
            }
            Rule rule;
            uint64_t nodes, ranks;
            if (!parse_rule(line, &rule, &nodes, &ranks)) return "this is not a whole, valid rule";
            if (nodes != setup->nodes || ranks != setup->ranks) continue;
            if (rule.has_second && rule.collective == REDUCE_SCATTER && pat_may_average) continue;
            const char *fault = append(set, &rule);
            if (fault) return fault;
        }
    }
    if (ferror(file)) return strerror(errno);
    return place == AFTER ? NULL : "the file is cut short";
}

void rules_free(Rules *rules) {
    if (rules->next_set) rules_free(rules->next_set);
    free(rules->next_set);
    free(rules->all);
}

int rules_load(Rules *rules, const Setup *setup, char error[ERROR_BYTES]) {
    const char *path = getenv("NCCL_AUTOTUNE_RULES"), *expected = getenv("NCCL_AUTOTUNE_HASH");
    if (!path || !*path) {
        snprintf(error, ERROR_BYTES,
                 "NCCL_AUTOTUNE_RULES is not set. Pass every NCCL_ variable on to every rank.");
        return 0;
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        snprintf(error, ERROR_BYTES,
                 "cannot read the rules in %.700s: %s. Put them where every node can read them.",
                 path, strerror(errno));
        return 0;
    }
    size_t line_number = 0;
    const char *fault = parse(file, rules, setup, &line_number);
    fclose(file);
    if (fault) {
        snprintf(error, ERROR_BYTES,
                 "%.700s, line %zu: %s. Write it again with `autotune run` or `autotune export`.",
                 path, line_number ? line_number : 1, fault);
        return 0;
    }
    if (expected && *expected && strcmp(expected, rules->hash) != 0) {
        snprintf(error, ERROR_BYTES,
                 "%.700s holds rules %s, but this job was started with %.32s "
                 "(NCCL_AUTOTUNE_HASH). Give every node the same file.",
                 path, rules->hash, expected);
        return 0;
    }
    return 1;
}

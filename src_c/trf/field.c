#include "trf/field.h"

static int rises_to(const int32_t *starts, size_t count, size_t last) {
    int falls = starts[0] != 0 || starts[count] < 0 || (size_t)starts[count] != last;
    for (size_t i = 0; i < count; i++) falls |= starts[i] > starts[i + 1];
    return !falls;
}

int trf_field_is_sound(const trf_field *field, size_t features) {
    const size_t contexts = field->first_group, groups = field->first_word - contexts;
    if (!rises_to(field->group_starts, contexts, groups)) return 0;
    if (!rises_to(field->word_starts, groups, features - field->first_word)) return 0;
    for (size_t context = 0; context < contexts; context++) {
        int32_t last_class = -1, last_word = -1;
        for (int32_t g = field->group_starts[context]; g < field->group_starts[context + 1]; g++) {
            const int32_t class = field->group_classes[g];
            if (class <= last_class || class >= field->layout.classes) return 0;
            const int32_t *members = field->layout.class_starts + (last_class = class);
            for (int32_t w = field->word_starts[g]; w < field->word_starts[g + 1]; w++) {
                const int32_t word = field->words[w];
                if (word <= last_word || word < members[0] || word >= members[1]) return 0;
                last_word = word;
            }
        }
    }
    return 1;
}

// A worker that counts each record's words:
//   c++ -O2 -o worker worker.cpp && meshctl submit exec texts --worker --file worker -- worker
// Standard output is for frames, so print only to standard error.

#include <iostream>
#include <sstream>
#include <string>

namespace {

void send(const char* verb, const std::string& name = "", const std::string& data = "") {
    std::cout << verb << ' ' << name.size() << ' ' << data.size() << '\n' << name << data << std::flush;
}

std::string take(std::streamsize size) {
    std::string bytes(size, '\0');
    std::cin.read(bytes.data(), size);
    return bytes;
}

void count_words(const std::string& key, const std::string& data) {
    std::istringstream text(data);
    std::string list;
    int count = 0;
    for (std::string word; text >> word; ++count) {
        list += word + '\n';
    }
    if (count == 0) {
        send("fail", "", "it has no words");
        return;
    }
    send("progress");
    send("file", key + ".words", list);
    send("out", "", key + '\t' + std::to_string(count) + '\n');
    send("done");
}

} // namespace

int main() {
    // Load the model here. This runs once a slot.
    std::cout << "mesh 1\n" << std::flush;
    std::string verb;
    std::streamsize key_size = 0;
    std::streamsize data_size = 0;
    while (std::cin >> verb >> key_size >> data_size && std::cin.get() == '\n') {
        const std::string key = take(key_size);
        count_words(key, take(data_size));
    }
}
